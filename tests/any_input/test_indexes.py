"""Index pages, remote wheels and the libraries in them."""

import io
import zipfile

import pytest

from envbuilder.catalog.listing import offers
from envbuilder.catalog.measure import Wheel
from envbuilder.config.settings import load_settings
from envbuilder.gpucode import DamagedLibraryError, count_code, served_targets
from envbuilder.index import Index
from tests.catalog.indexes import torch_wheel
from tests.support.libraries import dll, elf
from tests.support.mutation import Bytes, Json, Text, survives
from tests.support.server import JSON

CODE = {"sm_75": 3, "sm_90a": 2, "sm_100f": 1, "compute_120": 1}
WHEEL = torch_wheel("3.0.0+cu130", code=CODE)
ENTRY = {
    "filename": WHEEL.filename,
    "url": f"/files/{WHEEL.filename}",
    "hashes": {"sha256": WHEEL.sha256},
    "size": 1,
    "upload-time": "2020-01-01T12:00:00Z",
    "yanked": False,
}
PAGES = {
    JSON: Json({"meta": {"api-version": "1.1"}, "name": "torch", "projects": [], "files": [ENTRY]}),
    "text/html": Text(
        '<meta name="pypi:repository-version" content="1.0"><base href="http://127.0.0.1:1/">'
        f'<a href="/a#sha256=00" data-yanked>{WHEEL.filename}</a><a href="b">torch-1.0.tar.gz</a>'
    ),
}


@pytest.fixture
def index(server):
    with Index(server.simple, load_settings()) as opened:
        yield opened


def measure(archive, scratch):
    wheel = Wheel(WHEEL.filename, archive)
    return wheel.variant(), wheel.cudnn(), wheel.cuda_targets(scratch), wheel.rocm_targets()


@pytest.mark.parametrize("kind", PAGES, ids=["JSON", "HTML"])
def test_pages(server, index, kind):
    def use(text):
        server.answer = lambda *_: (kind, text.encode())
        for offer in offers(index.files("torch")):
            repr((offer.pythons, offer.withdrawn, offer.min_os, offer.uploaded))
        index.projects()

    survives(use, PAGES[kind], rounds=60)


def test_remote_wheels(server, index, tmp_path):
    def use(data):
        server.files[ENTRY["url"]] = data
        with index.open_wheel(file) as archive:
            measure(archive, tmp_path)

    server.add(WHEEL)
    (file,) = index.files("torch")
    survives(use, Bytes(WHEEL.data), rounds=60)


@pytest.mark.parametrize("member", ["torch/version.py", "torch-3.0.0+cu130.dist-info/METADATA"])
def test_a_wheels_own_account(tmp_path, member):
    with zipfile.ZipFile(io.BytesIO(WHEEL.data)) as whole:
        members = {name: whole.read(name).decode("latin-1") for name in whole.namelist()}

    def use(text):
        with zipfile.ZipFile(io.BytesIO(), "w") as archive:
            for name, content in members.items():
                archive.writestr(name, text if name == member else content.encode("latin-1"))
            measure(archive, tmp_path)

    survives(use, Text(members[member]))


@pytest.mark.parametrize("library", [elf, dll])
def test_libraries(tmp_path, library):
    def use(data):
        (tmp_path / "library").write_bytes(data)
        served_targets(count_code(tmp_path / "library"))

    survives(use, Bytes(library(CODE)), rounds=600, refusal=DamagedLibraryError)
