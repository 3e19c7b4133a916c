import pytest

from sgg_plugins.engine.runtime import stop_request
from tests.experiments.comparing import fresh_registries, no_plots  # noqa: F401


@pytest.fixture(autouse=True)
def _quick_and_apart(fresh_registries, no_plots):  # noqa: F811
    yield
    stop_request.clear()
