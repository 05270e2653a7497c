import math

import numpy as np
import pytest
import torch
from torch import nn

from fedwild.errors import InputError
from fedwild.messages.wire import scalars
from fedwild.model_spec import ModelSpec
from fedwild.planning.compose import compose_config
from fedwild.trust.gaussians import all_depths, class_moments, gaussian_channels
from fedwild.trust.guard import Guard
from fedwild.trust.readings import Probe, Reading
from models.encoders import FrozenBackbone
from models.network import Backbone, Classifier


def answers(*draws):
    logits = torch.tensor([draws], dtype=torch.float32)
    return Reading(torch.ones(1, 2), logits[:, 0], logits, torch.zeros(1, 0))


def model_of(*overrides):
    config = compose_config(["recipe=fedavg", "model.width=0.2", *overrides])
    return ModelSpec.of(config, 3).initialised(0)


def test_energy_and_softmax_scores_of_zero_logits():
    scores = Guard({}).scores(answers([0] * 10))
    assert float(scores["energy"]) == pytest.approx(-2.3026, abs=1e-4)
    assert float(scores["msp"].sigmoid()) == pytest.approx(0.9)


def test_opposed_draws_are_uncertain_and_equal_ones_are_not():
    opposed, equal = Guard({})(answers([99, 0], [0, 99])), Guard({})(answers([1, 0], [1, 0]))
    assert opposed.probabilities.tolist() == [pytest.approx([0.5, 0.5])]
    assert opposed.variance.tolist() == [pytest.approx([0.25, 0.25])]
    assert float(opposed.epistemic) == pytest.approx(math.log(2))
    assert float(equal.epistemic) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("logits", "limit", "chosen", "review"),
    [
        ([4, 0, 0], -1, [True, False, False], False),
        ([1, 0, 0], -1, [False, False, False], True),
        ([3, 3, 0], 1, [True, True, False], True),
    ],
)
def test_only_a_set_of_one_class_needs_no_review(logits, limit, chosen, review):
    verdict = Guard({"thresholds": scalars(ood=99, conformal=limit)})(answers(logits))
    assert (verdict.prediction_set.tolist(), verdict.needs_review.tolist()) == ([chosen], [review])


def test_a_shift_is_one_of_style_if_the_latents_are_ordinary():
    noise = 0.02 * torch.randn(2, 200, 3, generator=torch.Generator().manual_seed(0))
    usual, strange = torch.eye(3)[:2]
    points = all_depths(*(usual + noise))
    channels = gaussian_channels(class_moments(points, torch.zeros(200).long(), 2), latent_size=3)
    guard = Guard(channels | {"thresholds": scalars(ood=2, semantic=2)})
    latents, spreads = torch.stack([usual, usual, strange]), torch.stack([usual, strange, usual])
    verdict = guard(Reading(latents, torch.zeros(3, 2), torch.zeros(3, 1, 2), spreads))
    assert verdict.is_ood.tolist() == [False, True, True]
    assert verdict.is_covariate.tolist() == [False, True, False]


def test_spreads_are_each_layers_deviations_across_the_image():
    model, images = model_of().eval(), torch.rand(2, 3, 32, 32, generator=torch.manual_seed(0))
    maps, expected = images * 2 - 1, []
    for layer in model.backbone:
        maps = layer(maps)
        if isinstance(layer, nn.ReLU):
            deviations = np.sqrt(maps.detach().numpy().var(axis=(2, 3)) + 1e-6)
            expected.append(deviations / np.linalg.norm(deviations, axis=1, keepdims=True))
    np.testing.assert_allclose(Probe(model).read(images).spreads, np.hstack(expected), atol=1e-5)


def test_a_model_without_feature_maps_is_read_by_its_latents_alone():
    frozen = Classifier(FrozenBackbone(pytest.fail, pytest.fail, 6), classes=3, neck=4)
    dense = Classifier(Backbone(nn.Flatten(), nn.Linear(3072, 6), out_channels=6), 3, neck=4)
    for model in (frozen, dense, model_of("model=hog")):
        assert Probe(model).spread_size(32) == 0
    assert Probe(frozen).read(torch.ones(5, 6)).spreads.shape == (5, 0)


def test_dropouts_draws_are_passes_with_latents_dropped_at_its_rate():
    model = model_of("methods=[mc_dropout]", "mc_dropout.rate=0.25", "mc_dropout.passes=200")
    model.head.head = nn.Identity()
    draws = model.eval().draws(torch.ones(2, model.latent_size))
    assert draws.unique().tolist() == pytest.approx([0, 4 / 3])
    assert float((draws == 0).float().mean()) == pytest.approx(0.25, abs=0.01)
    assert draws[:, 0].equal(draws[:, 1])
    assert len(draws[:, 0].unique(dim=0)) == 200


def test_a_detector_that_the_run_does_not_fit_is_refused():
    with pytest.raises(InputError, match=r"methods=\[foogd\]"):
        compose_config(["recipe=fedavg", "calibration.detector=score_norm"])
