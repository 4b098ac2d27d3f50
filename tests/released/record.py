"""Record what a release writes and offers, into a folder named for its commit.

    python -m tests.released.record COMMIT

It needs Linux on x86-64, Python 3.11, the release's dependencies, and conda or micromamba.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.released import inputs
from tests.released.environments import NEUTRAL, stored_environment
from tests.released.interface import describe_commands
from tests.released.sandbox import TORCH_INDEX, Sandbox, export_commit, read_json, succeeded
from tests.released.scenarios import SCENARIOS, outcome
from tests.support.server import IndexServer
from tests.support.torch import PYTHON, installed

# The usual launcher, which also writes down every text that is hashed.
_LOG_HASHES = """
import hashlib, json, os, runpy
original = hashlib.sha256
def sha256(data=b"", **options):
    hashed = original(data, **options)
    with open(os.environ["HASH_LOG"], "a") as log:
        print(json.dumps([hashed.hexdigest(), bytes(data).decode("latin-1")]), file=log)
    return hashed
hashlib.sha256 = sha256
runpy.run_module("tests.support.launcher")
"""


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path, document):
    write(path, json.dumps(document, indent=1) + "\n")


class Recorder:
    def __init__(self, source, samples):
        self.source, self.samples = source, samples
        self.variables = {"PYTHONPATH": str(source)}

    @contextlib.contextmanager
    def sandbox(self):
        NEUTRAL.mkdir()
        try:
            with IndexServer() as server:
                sandbox = Sandbox(self.samples, NEUTRAL, server)
                sandbox.variables |= self.variables
                yield sandbox
        finally:
            shutil.rmtree(NEUTRAL)

    def index(self):
        for name, data in inputs.index_files().items():
            write(self.samples / "index" / name, data)

    def catalog(self):
        """Cut the shipped catalog down to a few builds, and have the release refresh that.

        Its date is late, since a newer shipped catalog would take its place.
        """
        shipped, saved = self.source / "envbuilder/catalog/data", self.samples / "catalog"
        header = f'format = 1\nchecked = 2099-01-01\ntorch-index = "{TORCH_INDEX}"\n'
        write(saved / "catalog.toml", header)
        starts = {
            "builds.csv": [f"{v},linux-x86_64,{variant}," for v, variant in inputs.CATALOG_BUILDS],
            "pairs.csv": [f"{version}," for version, _ in inputs.CATALOG_BUILDS],
        }
        for name, wanted in starts.items():
            lines = (shipped / name).read_text().splitlines(keepends=True)
            kept = [line for line in lines if line.startswith(("torch,", *wanted))]
            write(saved / name, "".join(kept))
        with self.sandbox() as sandbox:
            print(*succeeded(sandbox.run("catalog", "refresh"))["changes"], sep="\n")
            shutil.copytree(NEUTRAL / "data/catalog", saved, dirs_exist_ok=True)

    def machine(self):
        with self.sandbox() as sandbox:
            write(self.samples / "node.json", sandbox.run("detect").stdout)

    def projects(self):
        listed = {}
        for name, project in inputs.PROJECTS.items():
            with self.sandbox() as sandbox:
                listed[name] = self._lock(sandbox, NEUTRAL / name, project)
        write_json(self.samples / "projects.json", listed)

    def _lock(self, sandbox, folder, project):
        for path, text in project["files"].items():
            write(folder / path, text)
        if project.get("needs_machine_file"):
            shutil.copy(self.samples / "node.json", folder)
        flags = project.get("flags", [])
        for lock in project["locks"]:
            succeeded(sandbox.run("lock", *flags, *lock, f"--python={PYTHON}", cwd=folder))
        bytecode = shutil.ignore_patterns("__pycache__")
        shutil.copytree(folder, self.samples / "projects" / folder.name, ignore=bytecode)

        prefix = NEUTRAL / "env"
        succeeded(sandbox.run("create", *flags, "--locked", f"--prefix={prefix}", cwd=folder))
        packages = dict(sorted(installed(prefix).items()))
        return {"flags": flags, "locks": project["locks"], "installs": packages}

    def environments(self):
        listed = {}
        for name, (project, *flags) in inputs.ENVIRONMENTS.items():
            flags = [*flags, f"--python={PYTHON}"]
            with self.sandbox() as sandbox:
                prefix, log = NEUTRAL / "env", NEUTRAL / "hashes"
                run = sandbox.run(
                    *("create", *flags, f"--prefix={prefix}"),
                    cwd=sandbox.copy(f"projects/{project}"),
                    env={"HASH_LOG": str(log)},
                    program=(sys.executable, "-c", _LOG_HASHES),
                )
                succeeded(run)
                fingerprints = read_json(prefix / ".envbuild/record.json")["fingerprints"]
                hashed = {
                    key[:32]: text for key, text in map(json.loads, log.read_text().splitlines())
                }
                self._keep_environment(prefix, stored_environment(self.samples, name))
            request = hashed[fingerprints["request"]]
            listed[name] = {"project": project, "flags": flags, "hashed_request": request}
        write_json(self.samples / "environments.json", listed)

    def _keep_environment(self, prefix, folder):
        """Keep `.envbuild` as plain files, and the packages and the guard with their times."""

        def portable(member):
            member.uname = member.gname = ""
            member.uid = member.gid = 0
            return None if member.name.endswith("__pycache__") else member

        shutil.copytree(prefix / ".envbuild", folder / ".envbuild")
        with tarfile.open(folder / "files.tar.gz", "w:gz", format=tarfile.GNU_FORMAT) as tar:
            for name in ("lib", "bin/activate", "pip.conf"):
                tar.add(prefix / name, name, filter=portable)

    def image(self):
        flags = ["--gpu=none", f"--python={PYTHON}", "--format=shell", "--format=dockerfile"]
        with self.sandbox() as sandbox:
            project = sandbox.copy("projects/described")
            succeeded(sandbox.run("image", project, *flags, "--output=image"))
            shutil.copytree(NEUTRAL / "image", self.samples / "image")

    def commands(self):
        commands = describe_commands(env=self.variables, cwd=self.source)
        write_json(self.samples / "commands.json", commands)

    def settings(self):
        """Take the keys from the hint that an unknown one gets."""
        keys = {}
        with self.sandbox() as sandbox:
            for owner, folder in (("project", "."), ("user", "home/config/envbuild")):
                write(NEUTRAL / folder / "envbuild.toml", 'zzz = ""')
                hint = sandbox.run("plan", "yolov5").json["error"]["hint"]
                keys[owner] = re.findall(r"[\w-]+", hint.removeprefix("The settings are "))
        variables = {key: f"ENVBUILD_{key.upper().replace('-', '_')}" for key in keys["user"]}
        write_json(self.samples / "settings.json", {**keys, "variables": variables})

    def outcomes(self):
        outcomes = {}
        for title, scenario in SCENARIOS.items():
            with self.sandbox() as sandbox:
                outcomes[title] = {name: outcome(run) for name, run in scenario(sandbox)}
        write_json(self.samples / "outcomes.json", outcomes)

    def api(self):
        script = Path(__file__).with_name("signatures.py")
        described = subprocess.check_output([sys.executable, script], env=self.variables)
        write_json(self.samples / "api.json", json.loads(described))


def main(commit):
    assert PYTHON == inputs.PYTHON, f"Run this with Python {inputs.PYTHON}."
    for name in list(os.environ):
        if name.startswith(("ENVBUILD_", "PIP_", "UV_", "CONDA", "VIRTUAL_ENV", "CUDA_")):
            del os.environ[name]
    os.environ.update(PIP_CONFIG_FILE=os.devnull, UV_NO_CONFIG="1", UV_PYTHON_DOWNLOADS="never")

    samples = Path(__file__).with_name(commit)
    samples.mkdir()
    write_json(samples / "release.json", {"commit": commit, "python": PYTHON})
    write(samples / "ruff.toml", 'exclude = ["*"]\n')
    with tempfile.TemporaryDirectory() as source:
        export_commit(commit, Path(source))
        recorder = Recorder(Path(source), samples)
        recorder.index()
        recorder.catalog()
        recorder.machine()
        recorder.projects()
        recorder.environments()
        recorder.image()
        recorder.commands()
        recorder.settings()
        recorder.outcomes()
        recorder.api()


if __name__ == "__main__":
    main(*sys.argv[1:])
