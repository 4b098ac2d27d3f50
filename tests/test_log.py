"""The log of the commands that were run, and `-v`."""

import logging
import os
import sys
from pathlib import Path

import pytest

from envbuilder import api
from envbuilder.cli.log import KEPT_FILES, RunLog
from envbuilder.util import process, redaction
from tests.support.files import write_text
from tests.support.torch import envbuild


@pytest.fixture
def logs():
    return Path(os.environ["ENVBUILD_CACHE_DIR"], "logs")


def logged(code, *arguments, **options):
    """Run the code, and return the log's file and what `-v` would show."""
    shown = []
    log = RunLog(shown.append)
    with log.attached():
        process.run([sys.executable, "-c", code, *arguments], **options)
    return log.path, "\n".join(shown)


def test_the_command_its_status_and_its_output_are_logged():
    path, shown = logged("print(6 * 7); exit('so' + 'rry')", "two words", env={"COLOR": "mauve"})

    text = path.read_text()
    for expected in ("'two words'", "exit status 1 after "):
        assert expected in text
        assert expected in shown
    for expected in ("stdout:\n42\n", "stderr:\nsorry\n", "COLOR"):
        assert expected in text
    assert "mauve" not in text


def test_a_time_limit_is_logged():
    code = "import time; time.sleep(60)"

    assert "timed out after" in logged(code, timeout=0.1)[0].read_text()


def test_no_secret_is_logged(monkeypatch):
    monkeypatch.setattr(redaction, "_kept_from_logs", {})
    redaction.keep_secret("sh0rt", "${PIN}")
    monkeypatch.setenv("MY_LOGIN", "Hunter_two_2")
    code = (
        "import os, sys, urllib.parse as u; print(sys.argv, os.environ, "
        "os.environ['MY_LOGIN'].lower().replace('_', '-'), u.unquote(os.environ['CHANNEL']))"
    )
    channel = "https://me:pa%20s%2Fsw0rd@host.test/t/t0k3n/forge"

    path, shown = logged(code, "https://me:pw0@host.test/sh0rt", env={"CHANNEL": channel})

    text = (path.read_text() + shown).lower()
    assert [s for s in ("hunter", "sh0rt", "sw0rd", "t0k3n", "pw0@") if s in text] == []
    assert all(s in text for s in ("${my_login}", "https://host.test/${pin}", "host.test/forge"))


@pytest.mark.skipif(os.name != "posix", reason="Windows has no such permissions")
def test_a_log_is_private():
    assert logged("")[0].stat().st_mode & 0o077 == 0


def test_only_the_newest_logs_are_kept(logs):
    old = [write_text(logs / f"envbuild-2001{n:04}.log", "") for n in range(KEPT_FILES + 5)]
    mine = write_text(logs / "mine.log", "")

    path, _ = logged("")

    assert set(logs.iterdir()) == {path, mine, *old[6:]}


@pytest.mark.parametrize("obstacle", ["file", "link"])
def test_a_log_that_cannot_be_written_stops_nothing(logs, tmp_path, obstacle):
    logs.parent.mkdir()
    logs.touch() if obstacle == "file" else logs.symlink_to(tmp_path)

    path, shown = logged("")

    assert (path, list(tmp_path.iterdir())) == (None, [])
    assert "exit status 0" in shown


def test_a_run_that_starts_no_program_has_no_log(logs):
    assert envbuild("recipes").code == 0
    assert envbuild("creat", "--json").json["error"]["log"] is None
    assert not logs.exists()


def test_an_error_names_the_log_and_verbose_shows_the_commands(tmp_path):
    write_text(tmp_path / "requirements.txt", "torch")
    command = ("lock", tmp_path, "--gpu=none", "--python", sys.executable)

    plain, verbose = envbuild(*command), envbuild(*command, "-v", "--json")

    assert Path(plain.said.rpartition("log: ")[2].strip()).is_file()
    assert ("] $ " in plain.said, "] $ " in verbose.said) == (False, True)
    error = verbose.json["error"]
    assert error["message"] in Path(error["log"]).read_text("utf-8")


def test_a_failed_verification_names_the_log(tmp_path):
    process.run([sys.executable, "-m", "venv", "--without-pip", tmp_path])

    run = envbuild("verify", tmp_path)

    assert run.code == 5
    assert "probe.py" in Path(run.said.rpartition("log: ")[2].strip()).read_text("utf-8")


def test_the_api_logs_to_its_callers_handlers_alone(caplog, capfd, logs, tmp_path):
    process.run([sys.executable, "-m", "venv", "--without-pip", tmp_path])

    with caplog.at_level(logging.INFO, "envbuilder"):
        api.verify(tmp_path)

    assert "probe.py" in caplog.text
    assert (logging.getLogger("envbuilder").handlers, logs.exists()) == ([], False)
    assert capfd.readouterr() == ("", "")
