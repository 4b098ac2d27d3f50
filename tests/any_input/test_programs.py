"""The output of the resolvers, of conda and of a Python."""

import sys
from pathlib import Path

import pytest

from envbuilder.config.settings import load_settings
from envbuilder.lockfile.model import Pin, WheelPlatform
from envbuilder.tools.compile_files import parse_pins
from envbuilder.tools.conda import named_prefix
from envbuilder.tools.protocols import Spec
from envbuilder.tools.pythons import Pythons, named_interpreter
from envbuilder.tools.uv import UvResolver
from envbuilder.util.progress import Progress
from tests.support.mutation import Json, Text, Toml, survives

SPEC = Spec(WheelPlatform("linux-x86_64", "3.12", "2.28"), ("a @ git+https://me:pw@example.org/a",))
COMPILED = """--index-url https://mirror.test
a @ git+https://****@example.org/a@0abc  # via -r requirements.in
torch==2.14.1+cu126       # via -c constraints.in, a
"""
FILE = {"hashes": {"sha256": "0" * 64}, "size": 1}
PYLOCK = {
    "lock-version": "1.0",
    "created-by": "uv",
    "packages": [
        {"name": "a", "wheels": [{**FILE, "url": "https://mirror.test/a-1-py3-none-any.whl"}]},
        {"name": "b", "sdist": {**FILE, "url": "https://mirror.test/b-1.tar.gz"}},
    ],
}


@pytest.fixture
def hearing(programs):
    """Turn a function that runs a program into one that is given the program's output."""

    def wrap(function):
        def use(text):
            programs(lambda _: text)
            function()

        return use

    return wrap


def test_compiled_requirements():
    survives(lambda text: [pin.line() for pin in parse_pins(text, SPEC)], Text(COMPILED))


def test_uvs_pylock(hearing):
    pythons = Pythons(load_settings(), Progress())
    pythons.find = lambda _: None
    resolver = UvResolver(load_settings(), pythons)

    def total_size():
        return sum(pin.size for pin in resolver.add_hashes([Pin("a", "1"), Pin("b", "1")], SPEC))

    survives(hearing(total_size), Toml(PYLOCK))


def test_conda_info(hearing, monkeypatch, tmp_path):
    monkeypatch.setenv("CONDA_EXE", sys.executable)
    survives(hearing(lambda: named_prefix("a")), Json({"envs_dirs": [str(tmp_path)]}))


def test_a_pythons_account_of_itself(hearing):
    use = hearing(lambda: named_interpreter(Path("python")).version.split("."))
    survives(
        lambda text: use(text.replace("\n", "")),
        Json([b"/bin/python".hex(), "3.12", True, ["ssl"], True, False, True]),
    )
