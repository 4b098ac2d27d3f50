"""Fetching a Python or micromamba, which py-rattler does."""

import pytest

from envbuilder.config.settings import load_settings
from envbuilder.tools import rattler
from envbuilder.util.errors import InstallError
from envbuilder.util.progress import Progress
from tests.faults.bench import Gate, state
from tests.support.channel import Channel

pytestmark = pytest.mark.faults


def test_a_stalled_fetch_ends_and_names_no_token(server, tmp_path, monkeypatch):
    channel = Channel(server, "/t/t0k3n/forge")
    channel.add("jq", "1.7", {"bin/jq": "#!/bin/sh\n"})
    settings, folder = load_settings({"conda-channel": channel.url}), tmp_path / "jq"
    server.intercept = gate = Gate("repodata")
    monkeypatch.setenv("UV_HTTP_TIMEOUT", "1")

    with pytest.raises(InstallError, match="timed out") as failure:
        rattler.fetch("jq", folder, settings, Progress())

    gate.open()
    assert "t0k3n" not in failure.value.message
    assert not folder.exists()
    monkeypatch.delenv("UV_HTTP_TIMEOUT")
    rattler.fetch("jq", folder, settings, Progress())
    assert (folder / "bin/jq").is_file()


@pytest.mark.parametrize(("login", "path"), [("me:s3cr%40t@", "/forge"), ("", "/t/s3cr-t/forge")])
def test_a_fetch_uses_the_channels_credentials_and_stores_none(server, tmp_path, login, path):
    channel = Channel(server, path)
    channel.add("jq", "1.7", {"bin/jq": "#!/bin/sh\n"})
    server.credentials = "me:s3cr@t" if login else None
    url = channel.url.replace("://", f"://{login}")
    settings = load_settings({"conda-channel": url, "cache-dir": tmp_path / "cache"})

    rattler.fetch("jq", tmp_path / "jq", settings, Progress())

    assert (tmp_path / "jq/bin/jq").is_file()
    assert list(tmp_path.glob("cache/rattler/repodata/*.json"))
    assert [name for name, held in state(tmp_path).items() if "s3cr" in f"{name} {held}"] == []
