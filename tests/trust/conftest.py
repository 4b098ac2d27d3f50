import pytest

from tests.create.conftest import shop
from tests.support.server import IndexServer, closed_port_url

__all__ = ["shop"]


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
        monkeypatch.setenv(name, closed_port_url())
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def other():
    """An index that only the project names."""
    with IndexServer() as running:
        yield running
