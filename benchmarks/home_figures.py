"""The figures by which a finished run is judged, as shares."""

from collections.abc import Callable
from functools import cache
from itertools import combinations
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import drift
import task_baselines

from fedwild.data.contract import Examples
from fedwild.data.scoring import scoring_sets
from fedwild.runs.assessment import CorruptionSuite, assess
from fedwild.runs.folder import RunFolder
from fedwild.runs.predictor import Predictor
from fedwild.runs.trained_model import TrainedModel


class Finished(NamedTuple):
    """A run, with the folder of data sets and the folder that its home's writer filled."""

    folder: RunFolder
    source: Path
    own: Path

    @property
    def summary(self) -> dict[str, Any]:
        return self.folder.summary()

    def predictor(self, adapt: str | None = None) -> Predictor:
        return Predictor(TrainedModel.load(self.folder), adapt)

    def test_images(self, predictor: Predictor, path: Path | None = None) -> dict[str, Examples]:
        path = path or self.folder.config().data.path
        sites = scoring_sets(str(path), predictor.options, predictor.reader)
        return {site.name: site.examples("test", predictor.classes) for site in sites}


Figure = Callable[[Finished], float]


def seen(run: Finished) -> float:
    return run.summary["all_seen"]["metrics"][run.summary["headline"]]


def unseen(run: Finished) -> float:
    return run.summary["all_unseen"]["metrics"][run.summary["headline"]]


def every_domain(run: Finished) -> float:
    return mean(each["metrics"]["accuracy"] for each in run.summary["domains"].values())


def metric(name: str) -> Figure:
    return lambda run: run.summary["all_seen"]["metrics"][name]


def lowest_of(*domains: str) -> Figure:
    return lambda run: min(run.summary["domains"][each]["metrics"]["accuracy"] for each in domains)


def untrained(run: Finished) -> float:
    return task_baselines.untrained(run.folder)[run.summary["headline"]]


def error_of_estimate(run: Finished) -> float:
    return abs(run.summary["new_site"]["estimate"] - unseen(run))


def error_of_seen(run: Finished) -> float:
    return abs(seen(run) - unseen(run))


def over_domains(split: str) -> Figure:
    """The shared model's balanced accuracy, as a mean over a split's domains."""

    def figure(run: Finished) -> float:
        domains = run.test_images(predictor := run.predictor(), run.own / split)
        found = assess(predictor, domains, None, print)["domains"]
        return mean(each["metrics"]["balanced_accuracy"] for each in found.values())

    return figure


def exact(run: Finished) -> float:
    """Accuracy without the noise that a private run adds to its own figures."""
    domains = run.test_images(predictor := run.predictor())
    return assess(predictor, domains, None, print)["metrics"]["accuracy"]


def corrupted(adapt: str | None = None, severity: int = 5) -> Figure:
    """Accuracy under every corruption."""

    def figure(run: Finished) -> float:
        domains = run.test_images(predictor := run.predictor(adapt))
        suite = CorruptionSuite.of(predictor, None, [severity], print)
        return suite.score(predictor, list(domains.values()))["accuracy"]

    return figure


def detection(score: str) -> Figure:
    """The AUROC of one score against CIFAR-100 and Fashion-MNIST."""
    return lambda run: _separation(run.folder.path, run.source)[score]["auroc"]


@cache
def _separation(folder: Path, source: Path) -> dict[str, dict[str, float]]:
    run = Finished(RunFolder(folder), source, folder)
    domains = run.test_images(predictor := run.predictor())
    return assess(predictor, domains, source / "ood.zip", print)["ood"]


def _pairs_right(run: Finished, groups: dict[str, Any]) -> float:
    sites = run.summary["sites"]
    return mean(
        (groups[a] == groups[b]) == (sites[a]["domain"] == sites[b]["domain"])
        for a, b in combinations(sites, 2)
    )


def pairs_grouped(run: Finished) -> float:
    """The share of pairs of sites that the descriptors rightly put together or apart."""
    return _pairs_right(run, run.summary["shift"]["found_domains"]["value"])


def pairs_apart(run: Finished) -> float:
    return _pairs_right(run, {name: name for name in run.summary["sites"]})


def odd_site_is_farthest(run: Finished) -> float:
    distances = run.summary["shift"]["sliced_wasserstein"]["value"]
    return float(run.summary["sites"][max(distances, key=distances.get)]["domain"] == "odd")


def one_site_by_chance(run: Finished) -> float:
    return 1 / len(run.summary["sites"])


STREAMS = 10


def swaps_caught(run: Finished) -> float:
    return drift.swaps(drift.Pool(run.folder), "mnist", STREAMS)[0] / STREAMS


def alarms_without_drift(run: Finished) -> float:
    return drift.false_alarms(drift.Pool(run.folder), "mnist", STREAMS) / STREAMS
