import pytest

from tests.faults.bench import Bench


@pytest.fixture
def bench(tmp_path, server):
    with Bench(tmp_path, server) as made:
        yield made
