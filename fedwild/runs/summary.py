"""What a finished run's `summary.json` holds. Methods may add keys of their own."""

from typing import Literal, NotRequired

from pydantic import FiniteFloat, NonNegativeInt
from typing_extensions import TypedDict  # Before Python 3.12, pydantic reads only this one.

from fedwild.documents import Choice, Notes
from fedwild.trust.estimates import Balanced, Estimate, balanced

Metrics = dict[str, FiniteFloat | None]


class AgainstGuessing(TypedDict):
    """What `by_class` would say of balanced accuracy, where that is masked or noised.

    For findings and numbers, it is about the `metric` that it names.
    """

    metric: NotRequired[str]
    interval: list[float] | None
    guessing: float | None
    is_better: bool | None


class Score(TypedDict):
    """How the model did on some test images."""

    n: NonNegativeInt
    metrics: Metrics
    reason: NotRequired[str]  # Why n is 0.
    left_out: NotRequired[int]
    shared_metrics: NotRequired[Metrics]
    by_class: NotRequired[dict[str, Notes]]
    against_guessing: NotRequired[AgainstGuessing]
    confusion: NotRequired[list[list[int]]]
    reliability: NotRequired[Notes]
    ood_histogram: NotRequired[list[int]]
    design_effect: NotRequired[float]
    ranked_images: NotRequired[int]  # What AUROC and the like rest on, if that is not n.
    intervals: NotRequired[dict[str, list[float]]]
    values: NotRequired[Metrics]
    decision: NotRequired[Notes]
    by_patient: NotRequired[Notes]
    by_column: NotRequired[dict[str, dict[str, Notes]]]
    data_problems: NotRequired[dict[str, int]]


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
    device: NotRequired[dict[str, float | str | None]]  # A deployed site also measures it.
    exchanges: NotRequired[int]
    alone: NotRequired[float | None]
    joined: NotRequired[float | None]
    joining: NotRequired[Notes]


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


class NewSite(TypedDict):
    """What to expect at a new site, from leaving each training domain out."""

    metric: str
    estimate: FiniteFloat
    low: FiniteFloat
    high: FiniteFloat
    sites: NotRequired[Metrics]
    before_rounds: NotRequired[bool]
    """It is the solved head's, which rounds then changed."""


class Contest(TypedDict):
    """The validation scores of a plan's first model and of the one trained after."""

    first: FiniteFloat
    trained: FiniteFloat
    kept: Literal["first", "trained"]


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
    plan: NotRequired[dict[str, Choice]]  # Not in 0.1.0, nor is the next.
    new_site: NotRequired[NewSite | None]
    contest: NotRequired[Contest]
    decision: NotRequired[Notes]
    site_shortcut: NotRequired[Notes]
    head_images: NotRequired[int]
    kept_round: NotRequired[int]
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
    better_than_guessing: NotRequired[bool | None]  # Not in 0.1.0.
    recalibrated: NotRequired[Notes]


def balanced_of(score: Score) -> Balanced:
    """Return what stands against guessing. 0.1.0 left balanced accuracy in `by_class`."""
    if not (known := score.get("against_guessing")):
        return balanced(score.get("by_class", {}) if "accuracy" in score["metrics"] else {})
    value, ends = score["metrics"].get(known.get("metric", "balanced_accuracy")), known["interval"]
    interval = (ends[0], ends[1]) if ends else None
    estimate = None if value is None else Estimate(value, score["n"], interval)
    return Balanced(estimate, known["guessing"], known["is_better"])


def judged_on(summary: Summary) -> DomainScore | None:
    """Return the score that says whether the model beats guessing: the unseen one if it can."""
    scores = filter(None, (summary.get("all_unseen"), summary["all_seen"]))
    return next((each for each in scores if balanced_of(each).is_better is not None), None)


def better_than_guessing(summary: Summary) -> bool | None:
    """Say whether the lower end of the interval clears guessing; None if that was not measured."""
    return balanced_of(score).is_better if (score := judged_on(summary)) else None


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
