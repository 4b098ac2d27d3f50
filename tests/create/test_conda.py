"""The conda back end, with the real conda-forge and tiny wheels."""

import json
import os
import shutil
import subprocess

import pytest

from envbuilder.config.settings import load_settings
from envbuilder.tools import rattler
from envbuilder.util.progress import Progress
from tests.support.torch import PYTHON, installed, snapshot
from tests.support.wheels import wheel

pytestmark = pytest.mark.e2e


@pytest.fixture
def shop(shop):
    (shop.project / "requirements.txt").unlink()
    yield shop
    shutil.rmtree(shop.prefix, ignore_errors=True)


def declare(shop, conda, pip=()):
    entries = [*conda, {"pip": [*pip]}] if pip else conda
    (shop.project / "environment.yml").write_text(json.dumps({"dependencies": entries}))


def installer_of(prefix, name):
    (info,) = prefix.glob(f"lib/python3.??/site-packages/{name}-*.dist-info")
    return (info / "INSTALLER").read_text().strip()


def test_a_dated_and_relaxed_lock_is_reused_with_neither_flag(shop):
    shop.server.add(wheel("six", "1.16.0"))
    declare(shop, ["pytorch", "six", "jq=99"])
    made = shop.run("lock", "--as-of", "2026-12-01", "--relax", "--torch", "2.14.1")
    assert made.code == 0, made.said

    plan = shop.run("plan", "--locked", "--json").json

    assert any(c["text"] == "jq 99.*" and "--relax" in c["reason"] for c in plan["changes"])
    assert shop.run("lock", "--check").code == 0
    assert shop.run("lock", "--relax", "--json").json["locks"][0]["status"] == "unchanged"


def test_a_package_that_both_need_is_installed_once_by_conda(shop):
    shop.server.add(
        wheel("six", "1.16.0"), wheel("six", "99.0"), wheel("app", "1.0", requires=["six"])
    )
    declare(shop, ["pytorch", "six=1.16"], ["app"])

    run = shop.create("--json")

    assert (run.code, run.json["plan"]["backend"]) == (0, "conda"), run.said
    assert installed(shop.prefix)["six"] == "1.16.0"
    assert [installer_of(shop.prefix, name) for name in ("six", "app", "torch")] == [
        "conda",
        "uv",
        "uv",
    ]
    assert "name: six" in (shop.prefix / ".envbuild/lock/conda-lock.yml").read_text()


def test_a_pip_pin_decides_the_version_that_conda_brings_along(shop):
    shop.server.add(wheel("six", "1.16.0"))
    declare(shop, ["pytorch", "python-dateutil=2.8.2"], ["six==1.16.0"])

    assert shop.create().code == 0
    assert (installed(shop.prefix)["six"], installer_of(shop.prefix, "six")) == ("1.16.0", "conda")


def test_no_conda_package_brings_a_second_torch(shop):
    shop.server.add(wheel("timm", "1.0", requires=["torch"]))
    declare(shop, ["pytorch", "timm"])
    assert shop.create().code == 0
    assert not list(shop.prefix.glob("conda-meta/*torch*"))

    declare(shop, ["pytorch", "nflows"])
    run = shop.create()

    assert run.code == 3
    assert "nflows would bring a second torch" in run.said


def guard_seen(activation, **variables):
    script = f"{activation}; echo $UV_CONSTRAINT"
    return subprocess.check_output(
        ["bash", "-c", script], env={**os.environ, **variables}, text=True
    )


def test_without_any_conda_micromamba_and_python_are_fetched(shop, tmp_path):
    declare(shop, ["pytorch"])
    env = {
        "PATH": str(tmp_path),
        "CONDA_EXE": "",
        "MAMBA_EXE": "",
        "HOME": str(tmp_path),
        "PYENV_ROOT": "",
    }

    conda = shop.create("--json", env=env)

    assert conda.code == 0, conda.said
    assert guard_seen(conda.json["activate"]).endswith("/.envbuild/constraints.txt\n")

    venv = shop.create(
        "--backend", "venv", "--python", "3.13" if PYTHON != "3.13" else "3.12", env=env
    )

    assert venv.code == 0, venv.said
    assert (shop.prefix / "bin/python").resolve().is_relative_to(os.environ["ENVBUILD_DATA_DIR"])
    assert not (shop.prefix / "conda-meta").exists()


def test_the_users_own_conda_builds_and_finds_a_named_environment(shop, tmp_path):
    declare(shop, ["pytorch"])
    rattler.fetch("conda", base := tmp_path / "base", load_settings(), Progress())
    env = {"CONDA_EXE": str(base / "bin/conda"), "HOME": str(tmp_path)}

    run = shop.create("--name", "lab", "--json", env=env)

    assert run.json.get("activate") == "conda activate lab", run.said
    hook = f'eval "$({base}/bin/conda shell.bash hook)"'
    assert guard_seen(f"{hook}; conda activate lab", **env).endswith(
        "/lab/.envbuild/constraints.txt\n"
    )
    assert guard_seen(f"{hook}; conda activate lab; conda deactivate", **env) == "\n"
    shutil.rmtree(base)


def test_a_conda_lock_is_reproducible_and_installs_without_solving(shop):
    declare(shop, ["pytorch", "six"])
    assert shop.run("lock").code == 0
    first = snapshot(shop.project / "lockfiles")
    shutil.rmtree(shop.project / "lockfiles")
    shop.run("lock")

    run = shop.create("--locked")

    assert snapshot(shop.project / "lockfiles") == first
    assert (run.code, "Resolving" in run.stderr) == (0, False)
    assert installer_of(shop.prefix, "six") == "conda"


def test_a_changed_conda_package_leaves_the_rest_in_place(shop):
    declare(shop, ["pytorch", "six=1.16", "jq"])
    assert shop.create().code == 0
    (python,) = shop.prefix.glob("conda-meta/python-3*.json")
    before = python.stat().st_ino, python.stat().st_mtime_ns
    declare(shop, ["pytorch", "six=1.17"])

    run = shop.create("--json")

    assert (run.code, run.json["saved"]) == (0, None), run.said
    assert (python.stat().st_ino, python.stat().st_mtime_ns) == before
    assert installed(shop.prefix)["six"] == "1.17.0"
    assert not (shop.prefix / "bin/jq").exists()
