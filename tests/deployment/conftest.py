import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest


def prepared(name):
    """Return what .ci/prepare-deployment installed. Only outside CI may it be missing."""
    if value := os.environ.get(f"FEDWILD_TEST_{name}"):
        return Path(value)
    if os.environ.get("FEDWILD_TEST_PREPARED") or os.environ.get("CI"):
        pytest.fail(f"FEDWILD_TEST_{name} is not set. Export what .ci/prepare-deployment prints.")
    return None


@pytest.fixture(scope="session")
def images():
    """The environments that the Dockerfiles install, or None for this one."""
    server, edge = prepared("SERVER_ENV"), prepared("EDGE_ENV")
    return {"server": server, "edge": edge} if server and edge else None


@pytest.fixture(scope="session")
def newest_flower():
    return prepared("NEWEST_FLOWER_ENV") or pytest.skip("needs .ci/prepare-deployment")


@pytest.fixture(scope="session")
def tools():
    """The folder of the linters."""
    return prepared("TOOLS") or pytest.skip("needs .ci/prepare-deployment")


@pytest.fixture(scope="session")
def compose_config():
    """Return Compose's own reading of a file. It needs no Docker engine."""
    program = shutil.which("docker-compose", path=prepared("TOOLS"))
    if program is None:
        pytest.skip("docker-compose is not installed")

    def read(*files):
        command = [program, *(f"--file={each}" for each in files), "config", "--format", "json"]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    return read
