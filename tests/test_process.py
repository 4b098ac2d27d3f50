import json
import os
import select
import signal
import sys
import threading

import pytest

from envbuilder.util import process
from envbuilder.util.errors import InstallError

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and named pipes")


def python(code, **options):
    return process.run([sys.executable, "-c", code], **options)


def test_output_status_and_folder(tmp_path):
    result = python(
        "import os, sys; print(os.getcwd(), sys.stdin.read()); exit('no')", cwd=tmp_path
    )
    assert result == process.Result(1, f"{tmp_path} \n", "no\n")
    assert not result.ok


def test_much_output_on_both_streams_does_not_block():
    result = python("import sys; sys.stderr.write('e' * 10**6); sys.stdout.write('o' * 10**6)")
    assert (len(result.stdout), len(result.stderr)) == (10**6, 10**6)


def test_what_is_shown_has_no_credentials():
    lines = []
    result = python("exit('one\\n\\nhttps://a:b@host.test/')", on_line=lines.append)
    assert lines == ["one", "https://host.test/"]
    assert result.tail(1) == "https://host.test/"


def test_a_stray_byte_spoils_only_itself_and_every_line_ends_alike():
    written = "größe\r\n".encode() + b"\xff\rlast\r\r\n"
    result = python(f"import sys; sys.stdout.buffer.write({written!r})")
    assert result.stdout == "größe\n\ufffd\nlast\n"


def test_silence_is_described():
    assert process.Result(3, "", " \n").tail() == "(exit status 3, no output)"


def test_the_environment_is_cleaned(monkeypatch):
    dropped = ["PIP_CONSTRAINT", "UV_EXTRA_INDEX_URL", "PYTHONPATH", "CONDA_PREFIX", "VIRTUAL_ENV"]
    kept = ["HTTPS_PROXY", "UV_HTTP_TIMEOUT", "CUDA_VISIBLE_DEVICES"]
    for name in dropped + kept:
        monkeypatch.setenv(name, "1")
    code = "import json, os; print(json.dumps(list(os.environ)))"
    names = json.loads(python(code, env={"PIP_NO_INPUT": "1"}).stdout)
    assert [name for name in dropped + kept if name in names] == kept
    assert "PIP_NO_INPUT" in names


def test_what_is_missing_is_named(tmp_path):
    with pytest.raises(InstallError, match=r"Cannot run .*no-program"):
        process.run([tmp_path / "no-program"])
    with pytest.raises(InstallError, match=r"in .*no-folder"):
        python("", cwd=tmp_path / "no-folder")


class Family:
    """A shell and a child of it that hold a pipe open, so its end shows that both are dead."""

    def __init__(self, folder):
        self.path = folder / "pipe"
        os.mkfifo(self.path)
        self.pipe = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)

    def run(self, script, **options):
        start = 'exec 3>"$0"; (trap "" TERM; exec sleep 600) & echo alive >&3; '
        return process.run(["sh", "-c", start + script, self.path], **options)

    def died(self):
        with os.fdopen(self.pipe, "rb", buffering=0) as pipe:
            if pipe.read(6) != b"alive\n":
                return False
            return bool(select.select([pipe], [], [], 30)[0]) and pipe.read(1) == b""


@posix
def test_a_timeout_kills_the_whole_family_and_is_never_success(tmp_path):
    family = Family(tmp_path)
    result = family.run("trap 'exit 0' TERM; echo begun; wait", timeout=1)
    assert (result.timed_out, result.ok, result.stdout) == (True, False, "begun\n")
    assert family.died()


@posix
def test_what_a_finished_program_leaves_behind_is_killed(tmp_path):
    family = Family(tmp_path)
    assert family.run("exit 0").ok
    assert family.died()


@posix
def test_an_interrupt_kills_the_whole_family(tmp_path):
    def interrupt(_line):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    family = Family(tmp_path)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            family.run("echo begun >&2; wait", on_line=interrupt, timeout=60)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert family.died()
