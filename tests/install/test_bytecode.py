"""The bytecode cache, between real venvs that hold a tiny package."""

import os
import subprocess
import sys
import venv
import zipfile
from io import BytesIO

import pytest

from envbuilder.environment.fingerprints import SITE_PACKAGES
from envbuilder.install.bytecode import Bytecode
from envbuilder.tools.pip import venv_python
from tests.support.wheels import wheel

FILES = {
    "tiny/__init__.py": "from . import eager\n\ndef later():\n    from . import lazy\n",
    "tiny/eager.py": "VALUE = 1\n",
    "tiny/lazy.py": "",
}


class Environment:
    def __init__(self, prefix, files):
        venv.create(prefix, symlinks=os.name != "nt")
        self.site, self.python = next(prefix.glob(SITE_PACKAGES)), venv_python(prefix)
        self.bytecode = Bytecode(self.python, prefix.parent / "cache")
        zipfile.ZipFile(BytesIO(wheel("tiny", "1.0", files=files).data)).extractall(self.site)

    def compiled(self):
        return sorted(path.name.partition(".")[0] for path in self.site.rglob("*.pyc"))

    def run(self, code, *flags):
        return subprocess.run(
            [self.python, "-I", *flags, "-c", code], capture_output=True, text=True, check=True
        )


@pytest.fixture
def first(tmp_path):
    environment = Environment(tmp_path / "first", FILES)
    environment.run("import tiny.lazy")
    environment.bytecode.save()
    return environment


def test_with_an_empty_cache_what_the_import_needs_is_compiled(tmp_path):
    environment = Environment(tmp_path / "only", FILES)

    environment.bytecode.restore(["tiny", "absent"])

    assert environment.compiled() == ["__init__", "eager"]


def test_python_takes_restored_bytecode_and_names_the_new_path(first, tmp_path):
    second = Environment(tmp_path / "second", FILES)
    os.utime(second.site / "tiny" / "__init__.py", (0, 10**9))  # As after a copy.

    second.bytecode.restore()

    assert second.compiled() == ["__init__", "eager", "lazy"]
    run = second.run("import tiny; print(tiny.later.__code__.co_filename)", "-v")
    assert f"__init__.{sys.implementation.cache_tag}.pyc matches {second.site}" in run.stderr
    assert run.stdout.startswith(str(second.site))


def test_bytecode_of_another_source_is_not_restored(first, tmp_path):
    second = Environment(tmp_path / "second", FILES | {"tiny/eager.py": "VALUE = 2\n"})

    second.bytecode.restore()

    assert second.compiled() == ["__init__", "lazy"]
    assert second.run("import tiny; print(tiny.eager.VALUE)").stdout.strip() == "2"


def test_a_damaged_archive_is_dropped(first, tmp_path):
    (archive,) = (tmp_path / "cache").rglob("*.zip")
    archive.write_bytes(archive.read_bytes().replace(b"VALUE", b"WRONG"))
    second = Environment(tmp_path / "second", FILES)

    second.bytecode.restore()

    assert second.run("import tiny; print(tiny.eager.VALUE)").stdout.strip() == "1"
    assert not archive.exists()
