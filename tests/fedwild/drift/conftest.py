"""A stream of cases whose latents and answers are drawn, with no images and no network."""

import numpy as np
import pytest

from fedwild.monitoring.cases import CASE, UNLABELLED, Cases
from fedwild.monitoring.monitor import Answer, Monitor


class World:
    """Ten clusters of latents, and a model that errs on a tenth of them."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.centres = 2 * self.rng.normal(size=(10, 8))
        self.latents, self.answers = np.empty((0, 8), np.float32), np.empty(0, np.int64)

    def draw(self, count, swap=False, shift=0.0, labelled=True):
        truth = self.rng.integers(10, size=count)
        answers = np.where(self.rng.random(count) < 0.1, (truth + 1) % 10, truth)
        latents = self.centres[truth] + self.rng.normal(size=(count, 8)) + shift
        table = np.zeros(count, CASE)
        table["row"] = len(self.answers) + np.arange(count)
        table["image"] = table["group"] = self.rng.integers(2**63, size=count)
        table["label"] = np.where(swap & np.isin(truth, (3, 7)), 10 - truth, truth)
        if not labelled:
            table["label"] = UNLABELLED
        self.latents = np.concatenate([self.latents, latents], dtype=np.float32)
        self.answers = np.concatenate([self.answers, answers])
        return Cases(table)

    def model(self, cases):
        return Answer(self.latents[cases.table["row"]], self.answers[cases.table["row"]])

    def begin(self, **how):
        self.reference = self.draw(200, **how)
        settings = {"false_alarms": 0.05, "window": 200, "origin": "drawn"}
        return Monitor.begin(self.reference, self.draw(0), self.model, **settings)


@pytest.fixture(scope="session")
def world_of():
    return World
