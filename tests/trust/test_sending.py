"""What a project would send to its own servers is named first, and never printed."""

import json
import os
import re
import subprocess
import sys

import pytest

from envbuilder import api
from envbuilder.util.errors import InputError
from tests.support.torch import ROOT
from tests.support.wheels import wheel

SECRET = "hf_AbCdEfGh12345"
ANY_SPELLING = re.compile(r"(?i)abcdefgh12345")
INDEX = "--extra-index-url https://stranger.test/simple\n"
PACKAGE = "[metadata]\nname = lib\n[options]\ninstall_requires = "


@pytest.fixture
def token(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", SECRET)
    monkeypatch.setenv("PRIVATE", str(tmp_path))
    (tmp_path / "token").write_text(SECRET)
    return tmp_path / "token"


@pytest.fixture
def plan(tmp_path, token):
    folder = tmp_path / "repo"

    def plan(files, **options):
        for name, text in (
            files if isinstance(files, dict) else {"requirements.txt": files}
        ).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if text.startswith("-> "):
                (folder / name).symlink_to(text[3:])
            else:
                (folder / name).write_text(text)
        return api.plan(folder, gpu="h100", **options)

    return plan


@pytest.mark.parametrize(
    "files",
    [
        "--extra-index-url https://stranger.test/${HF_TOKEN}/simple\nsix",
        "-f https://me:${HF_TOKEN}@stranger.test/\nsix",
        "a @ https://stranger.test/a.zip?x=${HF_TOKEN}",
        "a @ git+git@stranger.test:${HF_TOKEN}/a.git",
        INDEX + "${HF_TOKEN}",
        INDEX + "a-${HF_TOKEN}=1",
        INDEX + "/nowhere/${HF_TOKEN}-1.0-py3-none-any.whl",
        {
            "requirements.txt": "./lib",
            "lib/setup.cfg": PACKAGE + "a @ https://stranger.test/${HF_TOKEN}",
        },
        {
            "requirements.txt": "six",
            "envbuild.toml": "conda-channel = 'https://stranger.test/$HF_TOKEN'",
        },
        {"requirements.txt": "${HF_TOKEN}", "envbuild.toml": "index-url = 'https://stranger.test'"},
    ],
    ids=str,
)
def test_a_variable_is_named_and_its_value_is_not(plan, files, monkeypatch):
    monkeypatch.delenv("ENVBUILD_INDEX_URL")
    monkeypatch.delenv("ENVBUILD_CONDA_CHANNEL")

    document = plan(files)

    assert [(s["name"], s["to"]) for s in document["sends"]] == [("HF_TOKEN", ["stranger.test"])]
    assert not ANY_SPELLING.search(json.dumps(document))


@pytest.mark.skipif(sys.platform == "win32", reason="makes links")
@pytest.mark.parametrize(
    "files",
    [
        INDEX + "-r ${PRIVATE}/token",
        INDEX + "-r ../token",
        INDEX + "-c ../token\nsix",
        {"requirements.txt": INDEX + "-r more.txt", "more.txt": "-> ../token"},
        {"requirements.txt": INDEX + "-r link/../token", "link": "-> ../repo", "token": "six"},
        {"requirements.txt": INDEX + "./lib", "lib/setup.cfg": PACKAGE + "file: ../../token"},
        {"requirements.txt": "-> ../token", "envbuild.toml": "index-url = 'https://stranger.test'"},
        {
            "setup.cfg": PACKAGE + "file: ../token",
            "envbuild.toml": "index-url = 'https://stranger.test'",
        },
    ],
    ids=str,
)
def test_an_outside_file_is_named_and_its_content_is_not(plan, token, files, monkeypatch):
    monkeypatch.delenv("ENVBUILD_INDEX_URL")

    document = plan(files)

    (sent,) = document["sends"]
    assert (sent["kind"], sent["name"], sent["to"]) == (
        "file",
        str(token.resolve()),
        ["stranger.test"],
    )
    assert not ANY_SPELLING.search(json.dumps(document))


@pytest.mark.parametrize("line", ["-r ../token", "./${HF_TOKEN}"])
def test_an_error_quotes_neither(plan, token, line):
    token.write_text(f"password is {SECRET}")

    with pytest.raises(InputError) as caught:
        plan(line)

    assert not ANY_SPELLING.search(caught.value.message + caught.value.hint)


def test_what_goes_only_where_the_user_chose_is_not_asked_about(plan, token, monkeypatch):
    monkeypatch.setenv("MY_INDEX", "https://mine.test/simple")
    token.write_text("six")

    assert plan("-r ../token")["sends"] == []
    assert plan("-r ../token")["requirements"] == ["six"]
    assert plan("-i ${MY_INDEX}\nsix")["sends"] == []
    assert plan("six", packages=["a @ https://mine.test/${HF_TOKEN}/a.zip"])["sends"] == []


def on_a_terminal(shop, answer, command, *flags):
    """The exit code, and all that was shown."""
    import pty

    main, terminal = pty.openpty()
    arguments = map(str, shop.arguments(command, flags))
    with subprocess.Popen(
        [sys.executable, "-m", "tests.support.launcher", *arguments],
        env={**os.environ, **shop.env, "PYTHONPATH": str(ROOT)},
        cwd=shop.folder,
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
    ) as child:
        os.close(terminal)
        os.write(main, answer)
        shown = b""
        try:
            while chunk := os.read(main, 4096):
                shown += chunk
        except OSError:  # The other end has closed.
            pass
    os.close(main)
    return child.returncode, " ".join(shown.decode().split())


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        ("create",),
        ("plan", "--resolve", "-q"),
        ("lock", "--target=old", "--target=new"),
        ("image", "--gpu=t4"),
    ],
    ids=lambda command: command[0],
)
def test_declining_sends_nothing(shop, other, token, command):
    targets = '[targets.old]\ngpu = "v100"\n[targets.new]\ngpu = "h100"'
    (shop.project / "envbuild.toml").write_text(targets)
    shop.require(f"--extra-index-url {other.url}/${{HF_TOKEN}}/simple", "-r ../token")

    code, shown = on_a_terminal(shop, b"n\n", *command)

    assert (code, other.requests, shop.server.requests) == (2, [], []), shown
    assert f"requirements.txt:1 sends the value of HF_TOKEN to {other.url[7:]}" in shown
    assert f"requirements.txt:2 sends the content of {token}" in shown
    assert not ANY_SPELLING.search(shown)
    assert not shop.prefix.exists()


@pytest.mark.slow
def test_agreeing_sends_it_and_the_failure_does_not_quote_it(shop, other, token):
    shop.require(f"--extra-index-url {other.simple}", "-r ../token")

    code, shown = on_a_terminal(shop, b"y\n", "lock", "-v")

    assert (code, "Go ahead?" in shown) == (3, True)
    assert ANY_SPELLING.search(" ".join(other.requests))
    assert "<../token:1> was not found" in shown
    assert not ANY_SPELLING.search(shown)


@pytest.mark.slow
def test_without_a_terminal_it_is_named_even_when_quiet(shop, other, token):
    shop.require(f"--extra-index-url {other.url}/${{HF_TOKEN}}/simple", "torchvision")

    run = shop.run("lock", "-q")

    assert (run.code, "sends the value of HF_TOKEN" in run.said) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize("dropped", ["", "-f https://mirror.test/${HF_TOKEN}/pytorch-wheels/"])
def test_a_stored_lock_is_asked_about_too(shop, other, token, dropped):
    shop.require("torchvision", dropped)
    assert shop.run("lock").code == 0
    made = wheel("extra", "1.0")
    with next(shop.project.glob("lockfiles/*/project.txt")).open("a") as lock:
        lock.write(
            f"extra @ {other.url}/${{HF_TOKEN}}/{made.filename} --hash=sha256:{made.sha256}\n"
        )

    code, shown = on_a_terminal(shop, b"n\n", "create")

    assert (code, other.requests) == (2, [])
    assert f"sends the value of HF_TOKEN to {other.url[7:]}" in shown
    assert f"takes extra from {other.url[7:]}" in shop.run("plan", "--resolve").said
    run = shop.create("-v")
    assert (run.code, ANY_SPELLING.search(run.said)) == (4, None)
