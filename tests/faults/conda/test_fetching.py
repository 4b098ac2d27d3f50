"""Fetching a Python or micromamba, which py-rattler does."""

import pytest

from envbuilder.config.settings import load_settings
from envbuilder.tools import rattler
from envbuilder.util.errors import InstallError
from envbuilder.util.progress import Progress
from tests.faults.bench import Gate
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
