import pytest

from tests.released.sandbox import RELEASES, Sandbox


@pytest.fixture(params=RELEASES, ids=lambda samples: samples.name)
def samples(request):
    """The folder of one release."""
    return request.param


@pytest.fixture
def sandbox(samples, tmp_path, server):
    return Sandbox(samples, tmp_path, server)
