import pytest
import torch

from fedwild.privacy.descriptor import FEATURES, Estimate, add_noise, descriptor_sums
from fedwild.privacy.noise import Noise
from strategies.methods.dp_descriptors import find_domains, mmd_between, non_iid_index


def estimate(centre, count, seed, std=8.0):
    features = torch.zeros(count, FEATURES)
    features[:, 0] = centre
    sums = descriptor_sums(features, torch.arange(count) % 10, 10)
    return Estimate(add_noise(sums, std, Noise.seeded(seed)), std)


@pytest.mark.parametrize("seed", range(20))
def test_sites_are_grouped_by_their_true_domain_through_the_noise(seed):
    centres = {"a1": -0.5, "a2": -0.5, "b1": 0.0, "b2": 0.0, "c": 0.5}
    sites = {name: estimate(x, 500, seed * 9 + i) for i, (name, x) in enumerate(centres.items())}
    assert list(find_domains(sites, 0.15).values()) == ["like a1"] * 2 + ["like b1"] * 2 + [
        "like c"
    ]


def test_a_site_too_small_to_tell_does_not_bridge_two_domains():
    sites = {"a": estimate(-0.5, 500, 0), "b": estimate(0.5, 500, 1), "tiny": estimate(0, 5, 2)}
    found = find_domains(sites, 0.15)
    assert found["a"] != found["b"]


def test_the_noise_is_taken_out_of_the_mmd_on_average():
    exact = mmd_between({"a": estimate(0, 300, 0, 1e-9), "b": estimate(0.3, 300, 0, 1e-9)})["a"][
        "b"
    ]
    noised = [
        mmd_between({"a": estimate(0, 300, 2 * i), "b": estimate(0.3, 300, 2 * i + 1)})["a"]["b"]
        for i in range(100)
    ]
    assert sum(noised) / 100 == pytest.approx(exact, abs=0.025)


def test_the_non_iid_index_spans_identical_to_disjoint_labels():
    counts = torch.full((4,), 7.0)
    assert non_iid_index(torch.eye(4)[[2, 0, 3, 1]], counts) == pytest.approx(1 - 1 / 4)
    assert non_iid_index(torch.full((4, 5), 0.2), counts) == pytest.approx(0, abs=1e-7)
