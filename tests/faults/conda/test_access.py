"""Channels with a password or a token, other mirrors, and no network at all."""

import os
import shlex
import shutil
import subprocess

from tests.faults.bench import assert_failed, state
from tests.faults.conda.conftest import MARK
from tests.support.channel import Channel
from tests.support.server import IndexServer, closed_port_url

pytestmark = MARK


def watched_conda(bench):
    """Have conda note its arguments. Gives the file."""
    log, program = bench.folder / "arguments", bench.folder / "micromamba"
    real = shlex.quote(bench.env["CONDA_EXE"])
    program.write_text(f'#!/bin/sh\necho "$@" >>{shlex.quote(str(log))}\nexec {real} "$@"\n')
    program.chmod(0o755)
    bench.env["CONDA_EXE"] = str(program)
    return log


def test_a_password_and_a_short_token_are_used_and_kept_nowhere(bench):
    log = watched_conda(bench)
    private = bench.enter_context(IndexServer())
    private.credentials = "me:s3cret/@!"
    channel = Channel(private, "/conda/t/t0k3n/forge")
    channel.add_module("six", "1.16.0")
    url = channel.url.replace("//", "//me:s3cret%2F%40!@")
    runs = []

    def run(command, address):
        runs.append(bench.run(command, "-v", "--conda-channel", address))
        return runs[-1]

    assert_failed(run("lock", url.replace("me:", "you:")), 4, "401", "Access is refused")
    bench.declare("six=99")
    assert_failed(run("lock", url), 3, "--relax")
    bench.declare("six")
    assert run("lock", url).code == 0
    bench.assert_nowhere("t0k3n", "s3cret")  # The logs hold conda-lock's output.
    shutil.rmtree(bench.cache)
    assert_failed(run("create", url.replace("me:", "you:")), 4, "401", "Access is refused")
    assert run("create", url).code == 0

    (lock,) = bench.locks.glob("*/conda-lock.yml")
    assert f"url: {private.url}/conda/forge/linux-64/six-1.16.0-0.tar.bz2" in lock.read_text()
    assert "envbuild-channel" not in lock.read_text()
    bench.assert_nowhere("t0k3n", "s3cret")
    for text in (log.read_text(), *(run.said for run in runs)):
        assert "t0k3n" not in text
        assert "s3cret" not in text


def test_a_lock_installs_from_another_mirror_and_from_its_own_channel(bench):
    with IndexServer() as gone:
        gone.files = bench.server.files
        bench.succeed("lock", "--conda-channel", f"{gone.url}/forge")
        # A channel's name says nothing of where it is, and a mirror may lack a file.
        for channel in ("conda-forge", f"{bench.server.url}/empty"):
            bench.succeed("create", "--locked", "--rebuild", "--conda-channel", channel)
            shutil.rmtree(bench.cache / "conda")

    bench.succeed("create", "--locked", "--rebuild")

    assert "/forge/linux-64/six-1.16.0-0.tar.bz2" in bench.server.requests
    assert bench.module("six").read_text()


def test_a_login_that_only_conda_knows(bench):
    private = bench.enter_context(IndexServer())
    private.files, private.credentials = bench.server.files, "me:s3cret"
    login = private.url.removeprefix("http://"), "--username=me", "--password=s3cret"
    command = [bench.env["CONDA_EXE"], "auth", "login", *login]
    subprocess.run(command, env=bench.env, check=True, capture_output=True)

    bench.succeed("create", "--conda-channel", f"{private.url}/forge")

    assert bench.module("six").read_text()


def test_a_channel_that_only_a_proxy_reaches(bench):
    bench.env |= {"ENVBUILD_CONDA_CHANNEL": f"{closed_port_url()}/forge", "NO_PROXY": ""}

    bench.succeed("create", env=dict.fromkeys(["http_proxy", "HTTP_PROXY"], bench.server.url))

    assert bench.module("six").read_text()


def test_offline(bench):
    before = bench.build_earlier()
    bench.server.requests.clear()

    assert_failed(bench.run("create", "--offline"), 4, "plots-1.0-0", "Drop --offline")
    assert_failed(bench.run("create", "--offline", "--no-lock"), 4, "Drop --offline")

    assert state(bench.prefix) == before
    assert bench.server.requests == []
    bench.succeed("create", "--prefix", bench.folder / "warming")
    bench.server.requests.clear()
    bench.assert_builds("--offline")
    assert bench.server.requests == []


def test_an_unreadable_folder_does_not_stop_the_search_for_conda(bench):
    (closed := bench.folder / "closed").mkdir(0)
    bench.callback(closed.chmod, 0o700)
    bench.obey_permissions()
    path = os.pathsep.join([str(closed), os.environ["PATH"]])
    program = bench.env["CONDA_EXE"]

    bench.succeed(
        "create", env={"CONDA_EXE": str(closed / "conda"), "MAMBA_EXE": program, "PATH": path}
    )
