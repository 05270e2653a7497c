"""Ridge regression from sites' sums, against scikit-learn on the pooled features."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from fedwild.messages.wire import add_into
from fedwild.training.ridge import similar_groups, solve_ridge, target_sums
from models.network import RULED_OUT

seeded = settings(derandomize=True, max_examples=30, deadline=None)


def examples(count=120, seed=0):
    generator = torch.Generator().manual_seed(seed)
    features = 3 + torch.randn(count, 6, generator=generator).double()
    noise = torch.randn(count, 2, generator=generator)
    return features, features[:, :2] * torch.tensor([2, -5]) + noise


@seeded
@given(st.lists(st.integers(0, 3), min_size=120, max_size=120))
def test_any_partition_gives_scikit_learns_ridge(owners):
    (features, targets), owners, total = examples(), torch.tensor(owners), {}
    for site in owners.unique():
        add_into(total, target_sums(features[owners == site], targets[owners == site], least=1))
    [head] = solve_ridge(total, (0.75,))
    pooled = Ridge(alpha=3 * float(features.var(dim=0, correction=0).sum())).fit(features, targets)
    np.testing.assert_allclose(head, np.column_stack([pooled.coef_, pooled.intercept_]), atol=1e-8)


def test_an_unknown_target_is_not_taken_for_zero():
    features, targets = examples(4000)
    blanked = torch.column_stack([targets, torch.full((4000,), torch.nan)])
    blanked[::2, 0] = torch.nan
    [whole], [head] = (solve_ridge(target_sums(features, e, 1), (0.1,)) for e in (targets, blanked))
    torch.testing.assert_close(head[0, :-1], whole[0, :-1], atol=0.15, rtol=0)
    torch.testing.assert_close(head[1], whole[1])
    assert head[2, -1] == RULED_OUT


@seeded
@given(
    st.integers(10, 90), st.integers(1, 5), st.sampled_from([0.02, 0.1, 0.5]), st.integers(0, 99)
)
def test_no_group_is_below_the_minimum(count, columns, share, seed):
    points = torch.rand(count, columns, generator=torch.Generator().manual_seed(seed)) < share
    assert similar_groups(points.double(), 10).unique(return_counts=True)[1].min() >= 10


@pytest.mark.parametrize("least", [1, 10])
def test_no_combination_of_the_sums_singles_an_image_out(least):
    """One finding has a single image, and two others differ by one."""
    targets = torch.zeros(80, 3, dtype=torch.float64)
    targets[0, 0] = targets[20:45, 1] = targets[20:46, 2] = 1
    sums = target_sums(torch.eye(80), targets, least)
    sent = torch.cat([sums["by_value"], sums["by_known"], sums["total"][None]])
    largest_part = float((torch.linalg.pinv(sent) @ sent).diagonal().max())
    assert largest_part == pytest.approx(1) if least == 1 else largest_part <= 0.1 + 1e-9


def test_grouping_values_costs_little():
    features, targets = examples(500)
    exact, grouped = (
        solve_ridge(target_sums(features, targets[:, :1], n), (0.3,)) for n in (1, 10)
    )
    torch.testing.assert_close(grouped, exact, atol=0.05, rtol=0.02)
