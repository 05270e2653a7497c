"""What a finished run's `summary.json` holds. Methods may add keys of their own."""

from typing import NotRequired

from pydantic import FiniteFloat, NonNegativeInt
from typing_extensions import TypedDict  # Before Python 3.12, pydantic reads only this one.

from fedwild.documents import Notes

Metrics = dict[str, FiniteFloat | None]


class Score(TypedDict):
    """How the model did on some test images."""

    n: NonNegativeInt
    metrics: Metrics
    reason: NotRequired[str]  # Why n is 0.
    left_out: NotRequired[int]
    shared_metrics: NotRequired[Metrics]
    by_class: NotRequired[dict[str, Notes]]
    confusion: NotRequired[list[list[int]]]
    reliability: NotRequired[Notes]
    ood_histogram: NotRequired[list[int]]


class DomainScore(Score):
    seen: bool


class SiteScore(Score):
    domain: str | None
    epsilon: float
    delta: NotRequired[float | None]  # 0.1.0 recorded only the run's.


class TrainingSite(SiteScore):
    level: int
    train_images: int
    rounds_joined: int
    parameters: int
    bytes_up: int
    bytes_down: int
    weight: float
    cpu_seconds: float | None
    peak_memory_mb: float | None
    device: NotRequired[str]


class Privacy(TypedDict):
    """What left the sites, by channel, and what protected it."""

    masked: list[str]
    metrics_noise: float
    delta: float
    noise_is_secret: bool
    covered_by_dp: list[str]
    not_covered_by_dp: list[str]
    descriptions: dict[str, str]
    division_is_covered: NotRequired[bool]  # Not in 0.1.0, nor are the next two.
    membership_auroc: NotRequired[Metrics]
    membership_error: NotRequired[Metrics]


class Findings(TypedDict):
    """What the release and its evaluation found."""

    domains: dict[str, DomainScore]
    all_seen: DomainScore
    all_unseen: NotRequired[DomainScore]
    validation: Metrics
    guard: Notes
    level: int
    members: int
    parent: Notes | None
    usage: Notes
    ood: NotRequired[dict[str, Notes]]
    samples: NotRequired[Notes]
    shift: NotRequired[Notes]
    clusters: NotRequired[dict[str, str]]
    continual: NotRequired[Notes]
    fedmtl: NotRequired[Notes]
    personalised_by: NotRequired[list[str]]
    adapted_by: NotRequired[list[str]]


class Summary(Findings):
    """The file, less its `format` and `status`."""

    run: str
    recipe: str
    finished: str
    simulated: bool
    rounds: int
    classes: list[str]
    task: str
    headline: str
    sites: dict[str, TrainingSite]
    held_out_sites: dict[str, SiteScore]
    absent: dict[str, str]
    privacy: Privacy
    warnings: list[str]
    recalibrated: NotRequired[Notes]


def ancestors(summary: Summary) -> list[Notes]:
    """Return what a run records of each run that it descends from, its parent first."""
    found, parent = [], summary["parent"]
    while parent:
        found.append(parent)
        parent = parent["parent"]
    return found


def total_rounds(summary: Summary) -> int:
    """Return the rounds of a run and of those that it descends from."""
    return summary["rounds"] + sum(int(run["rounds"]) for run in ancestors(summary))


def stated_delta(summary: Summary, site: SiteScore) -> float:
    """Return the delta of a site's epsilon."""
    return site.get("delta") or summary["privacy"]["delta"]
