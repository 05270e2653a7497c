"""A finished model's headline metric on corrupted copies of images: FOOGD's ACC-IN-C."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

from fedwild.data.contract import Examples
from fedwild.errors import InputError, suggest
from fedwild.runs.assessment import Warn, merged
from fedwild.runs.predictor import Predictor
from fedwild.tasks.cards import Need, TaskOptions
from fedwild.trust.corruptions import CORRUPTIONS, SEVERITIES, Corrupted
from fedwild.trust.tallies import trust_counts, trust_metrics

MOVE_PIXELS = ("zoom_blur", "elastic")


@dataclass(frozen=True)
class CorruptionSuite:
    """Some corruptions, each at some severities."""

    kinds: Sequence[str]
    severities: Sequence[int]

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        kinds: Sequence[str] | None,
        severities: Sequence[int] | None,
        warn: Warn,
    ) -> Self:
        """Return the suite of these or, where none are named, of all that suit the task."""
        _require_corruptible(options := predictor.task.options)
        unfit = MOVE_PIXELS if any(each.is_spatial for each in predictor.describers()) else ()
        why = f"pixels would move, and the annotations of task={options.name()} would not follow"
        for kind in kinds or ():
            if kind not in CORRUPTIONS:
                raise InputError(f"There is no corruption '{kind}'. {suggest(kind, CORRUPTIONS)}")
            if kind in unfit:
                raise InputError(f"Under {kind}, {why}. Choose another corruption.")
        if unfit and not kinds:
            warn(f"Left out {' and '.join(unfit)}: {why}.")
        chosen = [kind for kind in dict.fromkeys(kinds or CORRUPTIONS) if kind not in unfit]
        return cls(chosen, sorted(set(severities or SEVERITIES)))

    def score(self, predictor: Predictor, domains: Sequence[Examples]) -> dict[str, Any]:
        """Return the headline metric at each severity, for each corruption, and over all."""
        metric = predictor.task.headline
        kinds: dict[str, dict[str, Any]] = {}
        for kind in self.kinds:
            scores, reviews = {}, []
            for severity in self.severities:
                copies = [Corrupted(each, kind, severity) for each in domains]
                scores[str(severity)], review = _figures(predictor, copies)
                reviews.append(review)
            means = {metric: _mean(scores.values()), "needs_review": _mean(reviews)}
            kinds[kind] = means | {"severities": scores}
        return {
            metric: _mean(each for kind in kinds.values() for each in kind["severities"].values()),
            "needs_review": _mean(kind["needs_review"] for kind in kinds.values()),
            "kinds": kinds,
        }


def _require_corruptible(options: TaskOptions) -> None:
    if Need.IMAGES not in options.meets():
        why = f"are for images, and task={options.name()} takes none"
    elif Need.RESTYLING not in options.meets():
        why = f"change an image's colours, of which a target of task={options.name()} is made"
    else:
        return
    raise InputError(f"Corruptions {why}. Drop --corruptions, --only-corruption and --severity.")


def _figures(
    predictor: Predictor, domains: Sequence[Examples]
) -> tuple[float | None, float | None]:
    """Return the headline metric, and the share that needs review."""
    scored, guard = merged([predictor.score(each) for each in domains]), predictor.guard
    trust = trust_metrics(trust_counts(guard, guard(scored.reading), scored.labels))
    return predictor.task.metrics(scored.metric_state)[predictor.task.headline], trust[
        "needs_review"
    ]


def _mean(scores: Iterable[float | None]) -> float | None:
    known = [each for each in scores if each is not None]
    return fmean(known) if known else None
