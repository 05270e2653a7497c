"""Which round is kept, on validation scores that the test dictates."""

import numpy as np
import pytest
import torch

from strategies.methods.early_stopping import validation_of

BASE = ("recipe=fedavg", "methods=[early_stopping]", "early_stopping.patience=2", "rounds=6")
BASE += ("train.epochs=1", "train.max_steps=1")


def scoring(*percents):
    """Each site says that so many of 100 images of each class were right after each round."""

    def tamper(request, reply):
        if request["step"] == "early_stopping.score":
            right = percents[request["arguments"]["after_round"]]
            full = torch.ones(3, dtype=torch.float64)
            return {"validation": {"images": 100 * full, "right": right * full}}
        return None

    return tamper


@pytest.mark.parametrize(
    ("percents", "rounds", "kept"),
    [
        ((30, 40, 50, 60, 70, 80, 90), 6, 6),
        ((30, 80, 60, 60), 3, 1),
        ((30, 80, 79, 79), 3, 3),
        ((80, 81, 80, 80), 3, 0),
    ],
)
def test_it_stops_on_a_stall_and_keeps_only_clear_gains(
    train, same_weights, percents, rounds, kept
):
    run = train(*BASE, tamper=scoring(*percents))
    assert (run.summary["rounds"], run.summary["kept_round"]) == (rounds, kept)
    scored = {
        request["arguments"]["after_round"]: asked["weights"]
        for request, asked, _ in run.messages("early_stopping.score")
    }
    assert same_weights(run.weights, scored[kept])


def test_a_resumed_run_keeps_the_same_round(train_and_resume, same_weights):
    whole, resumed = train_and_resume(*BASE)
    assert resumed.summary["kept_round"] == whole.summary["kept_round"]
    assert same_weights(resumed.weights, whole.weights)


def test_the_standard_error_is_that_of_repeated_samples():
    rng, images, recalls = np.random.default_rng(0), np.array([200, 40, 15]), [0.9, 0.6, 0.4]
    found = [
        validation_of({"images": torch.tensor(images), "right": torch.tensor(right)})
        for right in rng.binomial(images, recalls, (500, 3))
    ]
    scores, errors = np.array(found).T
    assert scores.mean() == pytest.approx(np.mean(recalls), abs=0.01)
    assert errors.mean() == pytest.approx(scores.std(), rel=0.1)
