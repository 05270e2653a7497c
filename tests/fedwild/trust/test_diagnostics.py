"""Figures from sites' histograms, against scikit-learn on the pooled predictions."""

import numpy as np
import pytest
import torch
from scipy import special, stats
from sklearn import metrics

from fedwild.messages.wire import add_into
from fedwild.trust import diagnostics


def counted(probabilities, truths, patients=None, least=1):
    probabilities, truths = (
        torch.tensor(each).double()[:, None] for each in (probabilities, truths)
    )
    patients = torch.tensor(np.arange(len(truths)) if patients is None else patients)
    return diagnostics.question_counts(probabilities, truths, probabilities > 0.5, patients, least)


def sample(rng, count, share=0.3):
    truths = rng.random(count) < share
    return special.expit(2 * truths - 1.5 + rng.normal(0, 1.5, count)), truths


@pytest.mark.parametrize("seed", range(3))
def test_summed_sites_give_the_pooled_figures(seed):
    (probabilities, truths), total = sample(np.random.default_rng(seed), 900), {}
    for rows in np.split(np.arange(900), [100, 350]):
        add_into(total, counted(probabilities[rows], truths[rows], least=10))
    row, said = diagnostics.question_figures(total, 0), probabilities > 0.5
    exact = {
        "sensitivity": metrics.recall_score(truths, said),
        "specificity": metrics.recall_score(truths, said, pos_label=0),
        "ppv": metrics.precision_score(truths, said),
        "npv": metrics.precision_score(truths, said, pos_label=0),
        "observed": truths.mean(),
    }
    binned = {
        "auroc": metrics.roc_auc_score(truths, probabilities),
        "auprc": metrics.average_precision_score(truths, probabilities),
        "brier": metrics.brier_score_loss(truths, probabilities),
        "predicted": probabilities.mean(),
    }
    assert {name: row[name] for name in exact} == pytest.approx(exact)
    assert {name: row[name] for name in binned} == pytest.approx(binned, abs=0.005)
    ends = stats.binomtest((said & truths).sum(), truths.sum()).proportion_ci(method="wilson")
    assert row["intervals"]["sensitivity"] == pytest.approx(ends)


def test_what_no_case_defines_stays_undefined():
    row = diagnostics.question_figures(counted([0.1, 0.2, 0.3], [0, 0, np.nan]), 0)
    assert [row[name] for name in ("sensitivity", "ppv", "auroc", "auprc")] == [None] * 4
    assert (row["negatives"], row["specificity"], "auroc" in row["intervals"]) == (2, 1, False)


def test_a_few_images_show_only_their_band():
    negatives, truths = [0.2] * 20, [0] * 20 + [1]
    first, second, other = (
        counted([*negatives, each], truths, least=10)["histograms"] for each in (0.51, 0.55, 0.6)
    )
    assert first.equal(second)
    assert not first.equal(other)
    assert [int(row.count_nonzero()) for row in first[0]] == [1, diagnostics.BINS_IN_BAND]


@pytest.mark.parametrize("alike", [0.0, 0.9])
def test_intervals_hold_the_truth_however_alike_a_patients_images_are(alike):
    rng, held, widths = np.random.default_rng(0), [], []
    patients = np.repeat(np.arange(80), 5)
    truths = patients < 40
    true = {"sensitivity": stats.norm.cdf(0.5), "auroc": stats.norm.cdf(2**-0.5)}
    for _ in range(150):
        noise = alike**0.5 * rng.normal(size=80)[patients] + (1 - alike) ** 0.5 * rng.normal(
            size=400
        )
        counts = counted(special.expit(truths - 0.5 + noise), truths, patients)
        ends = diagnostics.question_figures(counts, 0)["intervals"]
        held.append([ends[name][0] <= value <= ends[name][1] for name, value in true.items()])
        widths.append(np.ptp(ends["sensitivity"]))
    assert np.mean(held, axis=0).min() >= 0.9
    # 200 independent positives give 0.127, and 40 give 0.275.
    assert np.mean(widths) == pytest.approx(0.24 if alike else 0.135, abs=0.02)


def test_a_threshold_finds_new_positives_as_often_as_asked():
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        threshold = diagnostics.threshold_for(counted(*sample(rng, 200))["histograms"][0], 0.9)
        found.append(stats.norm.sf((special.logit(threshold) - 0.5) / 1.5))
    assert 0.9 <= np.mean(found) <= 0.93


def test_a_threshold_misses_no_positive_for_nothing():
    probabilities = [*np.linspace(0.01, 0.1, 50), *np.linspace(0.8, 0.999, 50)]
    histogram = counted(probabilities, [0] * 50 + [1] * 50)["histograms"][0]
    assert diagnostics.rates_at(histogram, diagnostics.threshold_for(histogram, 0.8)) == (1, 1)


def test_platt_scaling_recovers_the_true_log_odds():
    rng = np.random.default_rng(0)
    said = rng.normal(0, 3, 20_000)
    truths = rng.random(20_000) < special.expit(0.4 * said - 1)
    slopes, shifts = diagnostics.platt_scales(counted(special.expit(said), truths)["histograms"])
    assert (float(slopes), float(shifts)) == pytest.approx((0.4, -1), abs=0.04)
