import numpy as np
import pytest
import torch

from fedwild.trust.risk import THRESHOLDS, at_least, margin_channel, margin_counts, risk_counts


def curves_of(rng, images):
    """Each image has its own difficulty, and five objects whose scores follow from that."""
    scores = torch.from_numpy(
        rng.normal(rng.normal(-1, 1.5, (images, 1)), 1, (images, 5))
    ).sigmoid()
    hits = (scores[:, :, None] >= THRESHOLDS).sum(dim=1)
    return torch.cat([hits / 5, hits, hits], dim=1)


def test_the_margin_keeps_its_risk_on_new_images_and_is_not_much_wider_than_that_takes():
    rng, missed = np.random.default_rng(0), []
    for _ in range(300):
        channel = margin_channel(risk_counts(curves_of(rng, 40), 10), 0.1, pytest.fail)
        counts = margin_counts(curves_of(rng, 50), float(channel["margin"]), 10)
        missed.append(1 - float(counts["margin_found"] / counts["margin_cases"]))
    # The paper's Theorems 1 and 2, less one step of the grid.
    assert 0.1 - 2 / 41 - 0.01 < np.mean(missed) <= 0.1


def test_too_few_images_with_objects_send_no_sum_and_give_no_margin():
    curves, warnings = curves_of(np.random.default_rng(0), 12), []
    curves[:3, : len(THRESHOLDS)] = torch.nan
    counts = risk_counts(curves, 10) | margin_counts(curves, 0.5, 10)
    assert not any(each.any() for each in counts.values())
    assert margin_channel(counts, 0.1, warnings.append) == {}
    assert "no margin" in warnings[0]


def test_scores_are_counted_from_each_threshold_up():
    scores = torch.cat(
        [torch.rand(500, generator=torch.Generator().manual_seed(0)) ** 6, THRESHOLDS]
    )
    assert at_least(scores).equal((scores[:, None] >= THRESHOLDS).sum(dim=0).double())
