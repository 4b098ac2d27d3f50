"""Runs that between them give every kind of JSON document and every exit code.

Each scenario yields a name and a run. The recorder saves the outcomes of a release, and the tests
compare today's with them.
"""

import shutil
import signal
import sys

from tests.support.torch import Run, start

# The keys of these objects are data.
_MAPS = {"files", "companions", "variables"}
_TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
}
_CRASH = """
import runpy, sys
def crash(event, arguments):
    if event == "open" and str(arguments[0]).endswith("requirements.txt"):
        raise ZeroDivisionError
sys.addaudithook(crash)
runpy.run_module("envbuilder", run_name="__main__")
"""


def outcome(run):
    """Return what a script can depend on in a run."""
    kind = run.json.get("error", {}).get("kind")
    return {"exit_code": run.code, "error_kind": kind, "json": json_types(run.json)}


def json_types(document):
    """Return the types found at each path of a document, such as `plan.changes[].line`."""
    found = {}

    def visit(path, value):
        found.setdefault(path, set()).add(_TYPES[type(value)])
        if isinstance(value, list):
            for item in value:
                visit(f"{path}[]", item)
        elif isinstance(value, dict):
            is_map = path.rpartition(".")[2] in _MAPS
            for key, item in value.items():
                visit(f"{path}.{'*' if is_map else key}", item)

    for key, value in document.items():
        visit(key, value)
    return {path: " ".join(sorted(types)) for path, types in found.items()}


def _project(sandbox, *requirements):
    project = sandbox.folder / "app"
    project.mkdir(exist_ok=True)
    (project / "requirements.txt").write_text("\n".join(requirements))
    return project


def _start(sandbox, *arguments, **options):
    return start(*arguments, "--json", env=sandbox.variables, cwd=sandbox.folder, **options)


def _finish(child):
    with child:
        stdout, stderr = child.communicate()
    return Run(child.returncode, stdout, stderr)


def queries(sandbox):
    yield "detect", sandbox.run("detect")
    yield "recipes", sandbox.run("recipes")
    project = sandbox.copy("projects/requirements")
    yield "plan --explain", sandbox.run("plan", project, "--no-lock", "--explain", "--gpu=v100")
    log = sandbox.folder / "error.txt"
    log.write_text("RuntimeError: CUDA error: no kernel image is available for execution")
    yield "doctor --log", sandbox.run("doctor", "--log", log, "--gpu=v100", "--driver=535")
    yield "catalog show", sandbox.run("catalog", "show")
    yield "cache show", sandbox.run("cache", "show")


def errors(sandbox):
    project = _project(sandbox, "torch==2.13.0")
    yield "bad usage", sandbox.run("plan", "--no-such-flag")
    yield "nothing fits", sandbox.run("plan", project, "--gpu=v100")
    yield "no download", sandbox.run("lock", project, "--offline")
    yield "a bug", _finish(_start(sandbox, "plan", project, program=(sys.executable, "-c", _CRASH)))


def interruption(sandbox):
    children = []
    sandbox.server.intercept = lambda path: children and children.pop().send_signal(signal.SIGINT)
    children.append(child := _start(sandbox, "lock", _project(sandbox, "torch")))
    yield "interrupted", _finish(child)


def locking(sandbox):
    project = _project(sandbox, "torchvision", "alpha==1.0")
    yield "plan --resolve", sandbox.run("plan", project, "--resolve", "--as-of=2026-12-01")
    yield "lock", sandbox.run("lock", project)
    yield "plan --locked", sandbox.run("plan", project, "--locked")
    _project(sandbox, "torchvision", "alpha==1.1", "beta")
    yield "lock --check, stale", sandbox.run("lock", project, "--check")
    yield "lock, changed", sandbox.run("lock", project)
    flags = ("--format=cloud-init", "--archive-url=http://bucket.invalid/a", "--python=3.11")
    yield "image", sandbox.run("image", project, "--gpu=t4", *flags)
    conda = sandbox.copy("projects/conda")
    yield "plan --resolve, conda", sandbox.run("plan", conda, "--locked", "--resolve")


def building(sandbox):
    project = _project(sandbox, "torchvision")
    prefix = project / ".venv"
    create = ("create", project, "--python", sys.executable)
    yield "create", sandbox.run(*create)
    yield "create, again", sandbox.run(*create)
    yield "verify", sandbox.run("verify", prefix)
    yield "doctor", sandbox.run("doctor", prefix)
    yield "verify, failed", sandbox.run("verify", prefix, "--gpu=v100")

    shutil.rmtree(prefix / ".envbuild")
    (info,) = prefix.glob("lib/*/site-packages/torchvision-*.dist-info")
    metadata = (info / "METADATA").read_text()
    (info / "METADATA").write_text(metadata.replace("0.29.1", "0.28.0").replace("2.14.1", "2.13.0"))
    info.rename(info.with_name("torchvision-0.28.0.dist-info"))
    yield "doctor --fix, declined", sandbox.run("doctor", prefix, "--fix")
    yield "doctor --fix", sandbox.run("doctor", prefix, "--fix", "--yes")

    recipe = sandbox.folder / "failing.toml"
    recipe.write_text('format = 1\nrecipe.name = "failing"\nsmoke.code = "1 / 0"\n')
    yield "create, failed", sandbox.run("create", recipe, "--python", sys.executable)


def upkeep(sandbox):
    yield "cache prune", sandbox.run("cache", "prune")
    yield "cache clean", sandbox.run("cache", "clean")
    yield "catalog refresh", sandbox.run("catalog", "refresh")
    yield "catalog reset", sandbox.run("catalog", "reset")


SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (queries, errors, interruption, locking, building, upkeep)
}
