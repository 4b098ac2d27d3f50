"""A loopback mirror of extensions' publishers, each in its own layout."""

from dataclasses import replace
from urllib.parse import quote

from tests.support.server import IndexServer
from tests.support.torch import PYTHON
from tests.support.wheels import wheel

RELEASES = "github.com/Dao-AILab/flash-attention/releases/download"


def compiled(name, version, label="", *, python=PYTHON, **options):
    """A wheel for one Python. As with flash-attn's, the `label` is in its file's name alone."""
    tag = "cp" + python.replace(".", "")
    made = wheel(name, version, tag=f"{tag}-{tag}-linux_x86_64", **options)
    return replace(made, filename=made.filename.replace(version, version + label))


class Publishers(IndexServer):
    def __init__(self):
        super().__init__()
        self._html = {}

    def add_flash_attn(self, version, torch, **options):
        """Publish as an asset of a release, which no page lists."""
        made = compiled("flash-attn", version, f"+cu12torch{torch}cxx11abiTRUE", **options)
        self.files[f"/{RELEASES}/v{version}/{made.filename}"] = made.data
        return made

    def add_pyg(self, build, *wheels):
        """Publish on PyG's page for a build such as `2.8.0+cu128`, whose links name its host."""
        folder = f"data.pyg.org/whl/torch-{build}"
        self._add(f"{folder}.html", folder, f"https://{quote(folder)}/", wheels)

    def add_mmcv(self, build, *wheels):
        """Publish on OpenMMLab's page for a build such as `cu121/torch2.4.0`."""
        folder = f"download.openmmlab.com/mmcv/dist/{build}"
        self._add(f"{folder}/index.html", folder, "./", wheels)

    def add_astral(self, variant, made):
        page = f"wheels.astral.sh/simple/{variant}/{made.project}/"
        self._add(page, "wheels.astral.sh/files", "../../../files/", [made])

    def _add(self, page, folder, prefix, wheels):
        for made in wheels:
            self.files[f"/{folder}/{made.filename}"] = made.data
            link = f'<a href="{prefix}{quote(made.filename)}">{made.filename}</a><br/>\n'
            self._html[f"/{page}"] = self._html.get(f"/{page}", "<!DOCTYPE html>\n") + link

    def answer(self, path, accept):
        if path in self._html:
            return "text/html", self._html[path].encode()
        return super().answer(path, accept)
