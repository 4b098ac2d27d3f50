"""A project with an earlier environment, and the checks that every fault must pass."""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import threading
import zipfile

import pytest

from envbuilder.machine.host import this_platform
from tests.create.conftest import Workshop
from tests.support.server import RESET, TRUNCATE
from tests.support.torch import Run, installed, publish_torch, start, vision_wheel
from tests.support.wheels import wheel

PATIENCE = 180
"""Seconds after which something that should have happened is taken not to."""
STALL = object()
FAULTS = {
    "reset": (RESET, "Connection reset", "The transfer broke off"),
    "stall": (STALL, "timed out", "UV_HTTP_TIMEOUT"),
    "403": (403, "403", "Access is refused"),
    "503": (503, "503", "busy or down"),
    "truncate": (TRUNCATE, "The transfer broke off"),
}
"""A server's answer, and the words that envbuild must have for it, be it an index or a channel."""


def state(folder):
    """Every folder, link and file below, but for the bytecode that running Python leaves."""
    return {
        str(path.relative_to(folder)): (
            path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()
        )
        for path in folder.rglob("*")
        if "__pycache__" not in path.parts
    }


def finish(child):
    stdout, stderr = child.communicate(timeout=PATIENCE)
    assert "Traceback" not in stderr, stderr
    return Run(child.returncode, stdout, stderr)


def assert_failed(run, code, *words):
    assert run.code == code, run.said
    for word in words:
        assert word in run.said, run.said


def require_command(*command, reason):
    """Skip the test on a machine where this command does not work."""
    if not shutil.which(command[0]) or subprocess.run(command, capture_output=True).returncode:
        pytest.skip(reason)


class Gate:
    """Holds every request whose path has the word, until it is opened."""

    def __init__(self, word):
        self._word, self._arrivals, self._opened = word, threading.Semaphore(0), threading.Event()

    def __call__(self, path):
        if self._word in path:
            self._arrivals.release()
            self._opened.wait()

    def wait_for(self, child):
        for _ in range(PATIENCE * 10):
            if self._arrivals.acquire(timeout=0.1):
                return
            assert child.poll() is None, f"It ended before {self._word}: {finish(child).said}"
        pytest.fail(f"Nothing asked for {self._word}.")

    def open(self):
        self._opened.set()


class Bench(Workshop, contextlib.ExitStack):
    stall_seconds = 5

    def __init__(self, folder, server):
        if this_platform() != "linux-x86_64":
            pytest.skip("the tiny wheels stand in for the Linux x86-64 builds")
        publish_torch(server)
        Workshop.__init__(self, folder, server)
        contextlib.ExitStack.__init__(self)
        # As on PyPI. A client that has cached a bad file will not ask for it again by itself.
        server.cache_control = "max-age=365000000, immutable, public"
        self.locks, self.cache, self.temporary = (
            self.project / "lockfiles",
            folder / "cache",
            folder / "tmp",
        )
        self.temporary.mkdir()
        self.env |= {"ENVBUILD_CACHE_DIR": str(self.cache), "TMPDIR": str(self.temporary)}
        self.under, self.python = (), sys.executable

    def launch(self, *arguments, env=None, cwd=None):
        child = start(
            *arguments,
            program=(*self.under, self.python, "-m", "tests.faults.launcher"),
            env={**self.env, **(env or {})},
            cwd=cwd or self.folder,
        )
        self.enter_context(child)
        self.callback(child.kill)
        return child

    def start(self, command, *flags, env=None):
        return self.launch(*self.arguments(command, flags), env=env)

    def run(self, command, *flags, env=None):
        return finish(self.start(command, *flags, env=env))

    def verify(self):
        return finish(self.launch("verify", self.prefix))

    def recover(self):
        """With a machine described, `verify` notes no verdict, so the record stays as it was."""
        return finish(self.launch("verify", self.prefix / "bin/python", "--gpu", "none"))

    def succeed(self, command, *flags, env=None):
        run = self.run(command, *flags, env=env)
        assert run.code == 0, run.said
        return run

    def gate(self, word):
        self.server.intercept = gate = Gate(word)
        self.callback(gate.open)
        return gate

    def mend_index(self):
        self.server.intercept = lambda path: None

    def suffer(self, place, faults, folder, *command):
        """Run the command under each fault of the requests for that place. Gives the runs."""
        before, runs = state(folder), {}
        for name, (answer, *words) in faults.items():
            if answer is STALL:
                self.gate(place)
            else:
                self.server.intercept = lambda path, a=answer: a if place in path else None
            limit = {"UV_HTTP_TIMEOUT": str(self.stall_seconds)} if answer is STALL else None
            runs[name] = self.run(*command, env=limit)
            assert_failed(runs[name], 4, *words)
            assert state(folder) == before, name
        self.mend_index()
        return runs

    def want(self, name="plots", **options):
        """Give the project one more package, so that there is something to do."""
        self.server.add(wheel(name, "1.0", **options))
        self.require("torchvision", name)

    def build_earlier(self, *flags):
        """Build an environment, which the project then outgrows. Gives its state."""
        self.succeed("create", *flags)
        self.want()
        return state(self.prefix)

    def break_torchvision(self, prefix):
        """Put in one for another torch, as a careless `pip install` would. Gives the new state."""
        (site,) = prefix.glob("lib/python3*/site-packages")
        for path in site.glob("torchvision*"):
            shutil.rmtree(path)
        zipfile.ZipFile(io.BytesIO(vision_wheel("2.13.0").data)).extractall(site)
        shutil.rmtree(self.cache)  # So that the repair has to download.
        return state(prefix)

    def fix(self, env=None):
        return self.launch("doctor", self.prefix, "--fix", "--yes", env=env)

    def assert_builds(self, *flags, env=None):
        """With nothing of the fault left behind."""
        self.succeed("create", *flags, env=env)
        assert installed(self.prefix)["plots"] == "1.0"
        assert not list(self.prefix.glob(".envbuild-*"))

    def assert_all_build(self, children, prefixes):
        for child, prefix in zip(children, prefixes, strict=True):
            run = finish(child)
            assert run.code == 0, run.said
            assert installed(prefix)["plots"] == "1.0"

    def obey_permissions(self):
        """Root gives up its right to ignore them."""
        if os.geteuid() == 0:
            rights = "-dac_override,-dac_read_search,-fowner"
            self.under = ("setpriv", f"--bounding-set={rights}", f"--inh-caps={rights}")
            require_command(*self.under, "true", reason="root cannot give up its rights here")
