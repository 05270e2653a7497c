import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix, recall_score, roc_auc_score, roc_curve

from fedwild.messages.wire import scalars
from fedwild.trust.guard import Guard
from fedwild.trust.metrics import auroc, fpr95
from fedwild.trust.readings import Reading
from fedwild.trust.scoring import (
    breakdown,
    confusion_counts,
    empty_trust_counts,
    reliability_bins,
    trust_metrics,
)


def test_auroc_and_fpr95_match_the_worked_example():
    familiar, strange = torch.arange(1.0, 101), torch.tensor([50.5, 95.5, 200, 300])
    assert (fpr95(familiar, strange), auroc(familiar, strange)) == (0.25, 0.8625)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(*[st.lists(st.integers(0, 12), min_size=1, max_size=60)] * 2)
def test_auroc_and_fpr95_match_scikit_learn_with_ties(familiar, strange):
    is_familiar, scores = [1] * len(familiar) + [0] * len(strange), -np.array(familiar + strange)
    false, true, _ = roc_curve(is_familiar, scores, drop_intermediate=False)
    both = torch.tensor(familiar), torch.tensor(strange)
    assert auroc(*both) == pytest.approx(roc_auc_score(is_familiar, scores))
    assert fpr95(*both) == pytest.approx(false[np.argmax(true >= 0.95)])


def test_calibration_error_weighs_each_bins_gap():
    shares = torch.tensor([[0.9, 0.1]] * 2 + [[0.45, 0.55]] * 2)
    bins = reliability_bins(shares, torch.tensor([0, 1, 1, 1]))
    metrics = trust_metrics(empty_trust_counts() | {"reliability": bins})
    assert (metrics["ece"], metrics["coverage"]) == (pytest.approx((0.4 + 0.45) / 2), None)


def test_by_class_figures_match_scikit_learn_and_stay_undefined_without_cases():
    rng = np.random.default_rng(0)
    truth, shares = rng.choice([0, 1, 3], 80), rng.dirichlet(np.ones(4), 80)
    logits, limits = torch.tensor(shares).log(), torch.tensor([0.0, 1, 2, 3])
    guard = Guard({"thresholds": scalars(ood=0) | {"conformal": limits}})
    verdict = guard(Reading(logits, logits, logits[:, None], logits[:, :0]))
    counts = confusion_counts(guard, verdict, torch.tensor(truth))
    tables, given = breakdown(empty_trust_counts(), counts, "abcd"), shares.argmax(axis=1)
    assert tables["confusion"] == confusion_matrix(truth, given).tolist()
    assert tables["by_class"]["b"] == {
        "n": (truth == 1).sum(),
        "sensitivity": pytest.approx(recall_score(truth == 1, given == 1)),
        "negatives": (truth != 1).sum(),
        "specificity": pytest.approx(recall_score(truth != 1, given != 1)),
        "sets": (truth == 1).sum(),
        "coverage": pytest.approx(np.mean(shares[truth == 1, 1] >= 1 / (1 + np.e))),
    }
    assert tables["by_class"]["c"]["sensitivity"] is tables["by_class"]["c"]["coverage"] is None
