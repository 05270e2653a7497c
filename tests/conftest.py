import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDWILD_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("FLWR_TELEMETRY_ENABLED", "0")
        yield


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("FEDWILD_TEST_DATA")):
        pytest.skip("FEDWILD_TEST_DATA is not set")
    return Path(folder).absolute()
