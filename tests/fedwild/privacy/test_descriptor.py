import math

import numpy as np
import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import wasserstein_distance

from fedwild.errors import Refusal
from fedwild.privacy import projections
from fedwild.privacy.descriptor import FEATURES, SENSITIVITY, descriptor_sums, sketch
from fedwild.privacy.public_features import feature_function

CPU = torch.device("cpu")


def moved(features, labels):
    """Return how far the last record moves the descriptor."""
    with_it, without = (descriptor_sums(features[:n], labels[:n], 3) for n in (None, -1))
    return math.sqrt(sum(float((with_it[name] - without[name]).square().sum()) for name in with_it))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(arrays(np.float32, (4, FEATURES)), arrays(np.int64, 4, elements=st.integers(0, 2)))
def test_no_record_moves_a_descriptor_by_more_than_its_sensitivity(features, labels):
    assert moved(torch.tensor(features), torch.tensor(labels)) <= SENSITIVITY + 1e-9


def test_the_sensitivity_is_reached():
    assert moved(1e6 * torch.eye(FEATURES)[:2], torch.tensor([0, 1])) == pytest.approx(SENSITIVITY)


def test_an_images_features_do_not_depend_on_its_batch():
    images, features = torch.rand(5, 3, 8, 8), feature_function(None, CPU)
    torch.testing.assert_close(features(images)[2:3], features(images[2:3]))


def test_a_public_encoder_gives_features_of_single_images_too(monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **rest: create(name, **rest))
    images, features = torch.rand(3, 3, 8, 8), feature_function("timm/test_resnet", CPU)
    assert features(images).shape == (3, FEATURES)
    torch.testing.assert_close(features(images)[1:2], features(images[1:2]), atol=1e-5, rtol=0)
    with pytest.raises(Refusal, match="could not be loaded"):
        feature_function("timm/no_such_model", CPU)


def test_sketches_of_two_point_masses_are_as_far_apart_as_their_mmd():
    first, second = sketch(torch.tensor([[0.0, 0], [2, 0]]).double(), 65536, bandwidth=4)
    assert float((first - second).square().sum()) == pytest.approx(2 - 2 / math.e, abs=0.02)


def test_each_direction_matches_scipy_and_the_true_distance_to_within_a_bin():
    rng = np.random.default_rng(0)
    points = [
        torch.tensor(rng.normal(shift, 0.2, (size, 3))) for shift, size in ((0, 50), (0.3, 80))
    ]
    counts = [projections.projection_histograms(each) for each in points]
    centres = (np.arange(projections.BINS) + 0.5) * projections.BIN_WIDTH
    for index, distance in enumerate(projections.sliced_distances(*counts).tolist()):
        binned = wasserstein_distance(centres, centres, counts[0][index], counts[1][index])
        exact = wasserstein_distance(
            *(each @ projections.directions(3)[:, index] for each in points)
        )
        assert distance == pytest.approx(binned)
        assert distance == pytest.approx(exact, abs=projections.BIN_WIDTH)
