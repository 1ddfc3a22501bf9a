import pytest

from support.pools import stop_sharing


@pytest.fixture(autouse=True)
def own_pool_and_default_count():
    stop_sharing()
    yield
    stop_sharing()
