"""The values that come out of uv's text: a conflict's fields, and a pin's files."""

import subprocess
import sys
from dataclasses import replace

import pytest

from envbuilder.config.settings import load_settings
from envbuilder.lockfile.model import Pin, PinFile, WheelPlatform
from envbuilder.resolve.torch_index import absent_version
from envbuilder.tools.protocols import ConflictError, Spec
from envbuilder.tools.pythons import Pythons
from envbuilder.tools.uv import UvResolver
from envbuilder.util.progress import Progress
from tests.support.server import IndexServer
from tests.support.wheels import sdist, wheel

TARGET = WheelPlatform("linux-x86_64", "{}.{}".format(*sys.version_info), "2.28")


@pytest.fixture
def index():
    with IndexServer() as server:
        yield server


@pytest.fixture
def resolver(index, tmp_path):
    settings = replace(load_settings(), index_url=index.simple, cache_dir=tmp_path / "cache")
    return UvResolver(settings, Pythons(settings, Progress()))


def conflict_of(resolver, requirement, *constraints):
    with pytest.raises(ConflictError) as raised:
        resolver.resolve(Spec(TARGET, (requirement,), constraints))
    return raised.value


def test_a_package_that_the_index_lacks(index, resolver):
    index.add(wheel("plots", "1.0", requires=["No_Such"]))

    conflict = conflict_of(resolver, "plots")

    assert conflict.missing[0] == "no-such"
    assert {"plots", "no-such"} <= set(conflict.packages)
    assert not conflict.about_python
    assert conflict.unbuildable is None


def test_a_package_for_a_later_python(index, resolver):
    index.add(wheel("plots", "1.0", requires_python=">=3.99"))
    assert conflict_of(resolver, "plots").about_python


def test_a_package_that_a_variant_lacks(index, resolver):
    index.add(wheel("torchaudio", "1.0"))
    version = absent_version("rocm6.4")
    assert version in conflict_of(resolver, "torchaudio", f"torchaudio=={version}").versions


def test_a_build_that_lacks_a_module(index, resolver):
    index.add(sdist("kernels", "1.0", before_build="import torch"))

    conflict = conflict_of(resolver, "kernels")

    assert conflict.unbuildable == Pin("kernels", "1.0")
    assert conflict.failure.missing_modules == ["torch"]


def test_a_pin_has_the_files_that_its_target_can_install(index, resolver):
    fitting = wheel("plots", "1.0", tag="py3-none-manylinux_2_17_x86_64")
    source = sdist("plain", "1.0")
    index.add(fitting, wheel("plots", "1.0", tag="py3-none-win_amd64"), sdist("plots", "1.0"))
    index.add(source)

    plots, plain = resolver.add_hashes([Pin("plots", "1.0"), Pin("plain", "1.0")], Spec(TARGET, ()))

    for pin, made in ((plots, fitting), (plain, source)):
        url = f"{index.url}/files/{made.filename}"
        assert pin.files == (PinFile(made.filename, url, made.sha256, len(made.data)),)
        assert (pin.hashes, pin.size) == ((made.sha256,), len(made.data))
    assert (plots.has_wheel, plain.has_wheel) == (True, False)


def test_a_source_archive_with_a_name_from_before_the_standard(index, resolver):
    made = sdist("plots", "1.0b1")
    index.add(replace(made, filename="plots-1.0-beta1.tar.gz"))

    (pin,) = resolver.add_hashes([Pin("plots", "1.0b1")], Spec(TARGET, ()))

    assert pin.hashes == (made.sha256,)


def test_the_back_ends_import_nothing_that_only_a_build_needs():
    code = "import sys, envbuilder.environment.backends; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "envbuilder.tools.toolbox" in modules
    assert not {"requests", "jinja2", "envbuilder.resolve"}.intersection(modules)
