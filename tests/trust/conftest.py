import pytest

from tests.create.conftest import shop
from tests.support.server import IndexServer

__all__ = ["shop"]


@pytest.fixture
def other():
    """An index that only the project names."""
    with IndexServer() as running:
        yield running
