import pytest

import sgg_plugins
from sgg_plugins.host.location import find_host


@pytest.fixture(autouse=True)
def _registered():
    sgg_plugins.register()


@pytest.fixture(scope="session")
def host():
    return find_host()
