import pytest
from openfeature import api

from liveband.integrations.openfeature import LivebandProvider


@pytest.fixture
def connect():
    def connect(*experiments, **options):
        api.set_provider_and_wait(LivebandProvider(*experiments, **options))
        return api.get_client()

    yield connect
    api.clear_providers()
