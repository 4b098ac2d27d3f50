"""Tools that are fetched on first use, with a tiny one in their place."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from envbuilder.config.settings import load_settings
from envbuilder.install import cache
from envbuilder.tools import on_demand
from envbuilder.util.errors import InstallError
from envbuilder.util.files import read_toml
from envbuilder.util.progress import Progress
from envbuilder.util.threads import Threads
from tests.support.server import IndexServer
from tests.support.torch import ROOT
from tests.support.wheels import wheel


@pytest.fixture
def pins(tmp_path, monkeypatch, server):
    server.add(*(wheel("tiny", version) for version in ("1.0", "2.0")))
    (folder := tmp_path / "pin files").mkdir()
    (folder / "tiny.txt").write_text("tiny==1.0\n")
    monkeypatch.setattr(on_demand, "PINS", folder)
    return folder


def fetch(settings=None, name="tiny"):
    return on_demand.python_with(name, settings or load_settings(), Progress())


def version_in(python):
    code = "import importlib.metadata as m; print(m.version('tiny'))"
    return subprocess.check_output([python, "-I", "-c", code], text=True).strip()


def downloads(server):
    return [path for path in server.requests if path.endswith(".whl")]


def test_the_extra_asks_for_the_pinned_versions_and_then_nothing_is_fetched():
    project = read_toml(ROOT / "pyproject.toml")["project"]
    extra = [Requirement(line) for line in project["optional-dependencies"]["conda"]]

    assert {tool.name for tool in extra} == {file.stem for file in on_demand.PINS.glob("*.txt")}
    for tool in extra:
        assert tool.specifier == f">={on_demand.pinned_version(tool.name)}"
        assert fetch(name=tool.name) == Path(sys.executable)


@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.slow)])
def test_the_pinned_version_is_fetched_once(pins, server, installer):
    python = fetch(load_settings({"installer": installer}))
    server.requests.clear()

    assert version_in(python) == "1.0"
    assert fetch(load_settings({"offline": True})) == fetch() == python
    assert server.requests == []


@pytest.mark.slow
def test_without_ensurepip_envbuilds_own_pip_installs_it(pins, monkeypatch):
    monkeypatch.setitem(sys.modules, "ensurepip", None)

    python = fetch(load_settings({"installer": "pip"}))

    assert version_in(python) == "1.0"
    assert not list(python.parent.glob("pip*"))


def test_new_pins_get_a_new_venv_and_prune_frees_both(pins):
    old = fetch()
    (pins / "tiny.txt").write_text("tiny==2.0\n")
    new = fetch()

    assert (version_in(old), version_in(new)) == ("1.0", "2.0")
    cache.prune(load_settings().cache_dir)
    assert (old.exists(), new.exists()) == (False, False)


def test_an_older_copy_beside_envbuild_is_passed_over(pins, server):
    server.add(wheel("pytest", "999"))
    (pins / "pytest.txt").write_text("pytest==999\n")

    assert fetch(name="pytest").is_relative_to(load_settings().cache_dir)


def test_what_a_killed_run_left_is_replaced(pins):
    venv = fetch().parents[1]
    (venv / ".envbuild-ready").unlink()
    (metadata,) = venv.glob("[Ll]ib/**/tiny-1.0.dist-info/METADATA")
    metadata.unlink()

    assert version_in(fetch()) == "1.0"


def test_runs_at_once_fetch_it_once(pins, server, tmp_path):
    fetch(replace(load_settings(), cache_dir=tmp_path / "alone"))
    alone = downloads(server)
    server.requests.clear()

    with Threads() as threads:
        (python,) = set(threads.map(fetch, [load_settings()] * 3))

    assert (version_in(python), downloads(server)) == ("1.0", alone)


def test_a_projects_index_is_not_asked(pins, server, tmp_path, monkeypatch):
    monkeypatch.delenv("ENVBUILD_INDEX_URL")
    monkeypatch.setenv("PIP_INDEX_URL", server.simple)
    with IndexServer() as theirs:
        theirs.add(wheel("tiny", "1.0"))
        (tmp_path / "envbuild.toml").write_text(f'index-url = "{theirs.simple}"')
        settings = load_settings(project=tmp_path)

        assert version_in(fetch(settings)) == "1.0"
        assert (settings.index_url, theirs.requests) == (theirs.simple, [])


def test_offline_the_error_names_the_extra(pins, server):
    with pytest.raises(InstallError, match="needs tiny") as failure:
        fetch(load_settings({"offline": True}))

    assert "envbuilder[conda]" in failure.value.hint
    assert server.requests == []


def test_an_index_that_lacks_it_is_named_and_nothing_is_left(pins, server):
    (pins / "tiny.txt").write_text("tiny==3.0\n")

    with pytest.raises(InstallError, match=f"tiny could not be fetched from {server.simple}") as e:
        fetch()

    assert "--index-url" in e.value.hint
    assert not list(load_settings().cache_dir.glob("tools/*/pyvenv.cfg"))
