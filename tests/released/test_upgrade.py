"""An environment that a release built is kept by `create` after an upgrade.

The stored environments need no history. The others are built by the release itself, taken from
git, and nothing in them is touched.
"""

import os
import subprocess
import sys

import pytest

from tests.released.comparison import losses
from tests.released.environments import restore_environment
from tests.released.sandbox import each_entry, export_commit, read_json, require_conda, succeeded
from tests.support.torch import installed_wheel
from tests.support.wheels import wheel


def assert_kept(sandbox, prefix, *arguments, cwd):
    def files():
        found = (path for path in prefix.glob("lib/**/*") if path.is_file())
        return {path: path.stat().st_ctime_ns for path in found if path.suffix != ".pyc"}

    before = files()
    sandbox.server.add(wheel("runtime-part", "2.0"))
    sandbox.server.requests.clear()
    # As a new version number would, this has the environment verified again, by today's checks.
    sandbox.variables["CUDA_CACHE_DISABLE"] = "1"

    for _ in range(2):  # The first run may rewrite the record, which must serve the second.
        run = sandbox.run("create", *arguments, "--prefix", prefix, cwd=cwd)
        assert not succeeded(run)["built"], run.stderr

    assert files() == before
    assert sandbox.downloads() == []
    return run.json


@each_entry("environments.json", quick=("every-wish",))
def test_a_stored_environment_is_kept(sandbox, name, recorded):
    sandbox.require_recorded_python()
    project = sandbox.copy(f"projects/{recorded['project']}")
    prefix = restore_environment(sandbox, name)
    record = read_json(prefix / ".envbuild/record.json")

    document = assert_kept(sandbox, prefix, *recorded["flags"], cwd=project)

    assert document["verdict"] == record["report"]["verdict"]
    for key in ("torch", "python", "as_of", "requirements", "variables"):
        assert list(losses(record["plan"][key], document["plan"][key], key)) == []


@pytest.mark.slow
@pytest.mark.parametrize("change", ["request", "package"])
def test_a_stored_environment_still_notices_a_change(sandbox, change):
    sandbox.require_recorded_python()
    project, prefix = sandbox.copy("projects/dated"), restore_environment(sandbox, "plain")
    flags = read_json(sandbox.samples / "environments.json")["plain"]["flags"]
    (module,) = prefix.glob("lib/*/site-packages/alpha/__init__.py")
    if change == "request":
        flags.append("--with=alpha==1.0")
    else:
        module.write_text("")

    succeeded(sandbox.run("create", *flags, "--prefix", prefix, cwd=project))

    assert ("1.0" if change == "request" else "1.1") in module.read_text()


def test_verify_runs_the_smoke_test_of_a_stored_record(sandbox):
    sandbox.require_recorded_python()

    report = succeeded(sandbox.run("verify", restore_environment(sandbox, "recipe")))

    checks = {check["name"]: check["status"] for check in report["checks"]}
    assert checks["one forward pass"] == "passed"


@pytest.mark.slow
def test_doctor_finds_no_fault_in_a_stored_environment(sandbox):
    sandbox.require_recorded_python()

    assert (
        succeeded(sandbox.run("doctor", restore_environment(sandbox, "locked")))["findings"] == []
    )


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """Give the variables under which `envbuild` is a release. CI must be able to run it."""
    give_up = pytest.fail if os.environ.get("REQUIRE_CHECKERS") else pytest.skip
    known = {}

    def variables(commit):
        if commit in known:
            return known[commit]
        source = tmp_path_factory.mktemp(commit)
        try:
            export_commit(commit, source)
        except (OSError, subprocess.CalledProcessError):
            give_up(f"git has no commit {commit} here; `git fetch --unshallow` gets it")
        code = "import envbuilder.workflows.building as module; print(module.__file__)"
        tried = subprocess.run(
            [sys.executable, "-c", code], cwd=source, capture_output=True, text=True
        )
        if tried.returncode:
            give_up(f"{commit} needs a package that the test group must list:\n{tried.stderr}")
        assert tried.stdout.startswith(str(source))
        return known.setdefault(commit, {"PYTHONPATH": str(source)})

    return variables


REQUESTS = {
    "an editable package": ("local", "--no-lock"),
    "another machine": ("poetry", "--no-lock", "--gpu=v100", "--torch=2.14", "--relax"),
    "pip": ("poetry", "--locked", "--installer=pip"),
    "conda": ("conda", "--locked"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", REQUESTS)
def test_an_environment_that_the_release_builds_is_kept(sandbox, exported, kind):
    release = exported(read_json(sandbox.samples / "release.json")["commit"])
    name, *flags = REQUESTS[kind]
    project, prefix = sandbox.copy(f"projects/{name}"), sandbox.folder / "env"
    flags += ["--python", sys.executable]
    if "--locked" in flags:
        sandbox.require_recorded_python()
    if kind == "conda":
        require_conda()
    if kind == "pip":
        sandbox.server.add(installed_wheel("pip"))
    succeeded(sandbox.run("create", *flags, "--prefix", prefix, cwd=project, env=release))

    assert_kept(sandbox, prefix, *flags, cwd=project)
