from types import SimpleNamespace

import pytest

from client_app import resources
from client_app.context import SiteContext
from client_app.policy import DevicePolicy, Policy
from client_app.resources import measure_device, training_megabytes
from client_app.site import Site
from fedwild.errors import Refusal
from fedwild.messages.protocol import Request
from fedwild.planning.compose import compose_config


@pytest.fixture
def context(tmp_path, monkeypatch):
    """Return a hello at a site whose process holds no memory yet."""
    empty = SimpleNamespace(memory_info=lambda: SimpleNamespace(rss=0))
    monkeypatch.setattr(resources.psutil, "Process", lambda: empty)

    def context(recipe, **device):
        policy = Policy(name="a", state=tmp_path, data={}, device=DevicePolicy(**device))
        site = Site(policy, compose_config([f"recipe={recipe}"]))
        return SiteContext(Request(run="0" * 32, round=0, step="hello", config={}), {}, site)

    return context


def test_a_site_reports_its_memory_cores_and_the_speeds_that_the_run_may_use(context):
    device = measure_device(context("default", level=4, memory_mb=1000))
    assert (device["level"], device["memory_mb"]) == (4, 1000)
    assert device["cores"] >= 1
    assert list(device["speeds"]) == [1, 4, 5]
    assert min(device["speeds"].values()) > 0


def test_a_small_memory_budget_narrows_the_model_when_the_server_prunes(context):
    needs = {level: training_megabytes(context("edge"), level) for level in (3, 4)}
    device = measure_device(context("edge", memory_mb=round((needs[3] + needs[4]) / 2)))
    assert device["level"] == 4
    assert list(device["speeds"]) == [4, 5]


def test_a_site_that_cannot_hold_the_full_model_is_told_what_would_work(context):
    with pytest.raises(Refusal, match=r"needs about \d+ MB.*leaves 1 MB.*recipe=edge"):
        measure_device(context("default", memory_mb=1))


def test_a_containers_limit_counts_as_the_sites_memory(context, tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text(f"{700 * 2**20}\n")
    monkeypatch.setattr(resources, "CONTAINER_LIMIT", tmp_path / "memory.max")
    assert measure_device(context("fedavg", memory_mb=5000))["memory_mb"] == 700
