"""How good a model is, in the words that end a run and open its report and its model card."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from fedwild.runs.summary import Score, Summary, balanced_of, better_than_guessing, judged_on
from fedwild.tasks.metric_names import headline_named, metric_named
from fedwild.text import counted, percent
from fedwild.trust.estimates import Balanced, Estimate, wilson
from server_app.report.wording import interval, listed


class Quality(NamedTuple):
    """The figures of the unseen domains together, or of the training ones."""

    seen: bool
    where: str
    score: Score
    balanced: Balanced
    weakest_class: tuple[str, Estimate] | None
    weakest_site: tuple[str, Estimate] | None
    """None for a single site."""

    @property
    def metric(self) -> str:
        """What `balanced` holds. For findings and numbers it is their headline."""
        return self.score.get("against_guessing", {}).get("metric", "balanced_accuracy")

    @property
    def label(self) -> str:
        return metric_named(self.metric).label


def qualities(summary: Summary) -> list[Quality]:
    """Return the figures of each group that has test images, the unseen one first."""
    found = []
    for score in (summary.get("all_unseen"), summary["all_seen"]):
        has_labels = headline_named(summary["headline"]).counts_examples
        if score and score["n"] and (has_labels or "against_guessing" in score):
            seen = score["seen"]
            weakest = _weakest_class(score), _weakest_site(summary, seen)
            found.append(
                Quality(seen, where_of(summary, seen), score, balanced_of(score), *weakest)
            )
    return found


def guessing_verdict(summary: Summary) -> str | None:
    """Return whether the model beats guessing, if that was measured."""
    if (score := judged_on(summary)) is None:
        return None
    where = where_of(summary, score["seen"])
    if better_than_guessing(summary):
        return f"This model is better than guessing {where}."
    noise = " through their privacy noise" * bool(summary["privacy"]["metrics_noise"])
    return (
        f"This model is no better than guessing {where}, as far as the test images show{noise}. "
        "Do not rely on it."
    )


def paragraphs(summary: Summary) -> list[str]:
    """Return a paragraph for each group, and what to expect at a new site."""
    groups = [" ".join(_sentences(summary, each)) for each in qualities(summary)]
    if not (groups or summary.get("new_site")):
        return []
    return [*groups, new_site_text(summary), *_further_training(summary)]


def quality_lines(summary: Summary) -> list[str]:
    """Return the paragraphs, and then the verdicts."""
    verdicts = [guessing_verdict(summary), *operating_point_cautions(summary)]
    return list(filter(None, [*paragraphs(summary), *verdicts]))


def operating_point_cautions(summary: Summary) -> Iterator[str]:
    """A threshold can always reach its sensitivity, by calling nearly everything positive."""
    unseen = summary.get("all_unseen")
    point = (unseen or summary["all_seen"]).get("decision")
    if not (point and point["n"] and point["negatives"]):
        return
    rates = [(point[k], point["intervals"][k][0]) for k in ("sensitivity", "specificity")]
    doubt = math.hypot(*(value - low for value, low in rates))
    is_chance = sum(value for value, _ in rates) - doubt <= 1
    if is_chance or point["specificity"] < 0.5:
        verdict = "is not clearly better than chance" if is_chance else "clears few images"
        yield (
            f"The model's operating point {verdict} {where_of(summary, seen=not unseen)}. It calls "
            f"{point['sensitivity']:.0%} of the positive images positive, and also "
            f"{1 - point['specificity']:.0%} of the others."
        )


def where_of(summary: Summary, seen: bool) -> str:
    """Return the words for the training domains, or for the unseen ones."""
    unseen = [name for name, score in summary["domains"].items() if not score["seen"]]
    return "where it was trained" if seen else f"on the unseen {listed(unseen)}"


def _weakest_class(score: Score) -> tuple[str, Estimate] | None:
    rows = score.get("by_class", {}).items()
    rates = [
        (name, wilson(row["sensitivity"], row["n"], row.get("design_effect", 1)))
        for name, row in rows
        if row.get("sensitivity") is not None
    ]
    missed = [each for each in rates if each[1].value < 1]
    return min(missed, key=lambda each: (each[1].value, -each[1].n), default=None)


def _weakest_site(summary: Summary, seen: bool) -> tuple[str, Estimate] | None:
    sites = (summary["sites"] if seen else summary["held_out_sites"]).items()
    known = [(name, each) for name, site in sites if (each := balanced_of(site).estimate)]
    return min(known, key=lambda each: (each[1].value, each[0])) if len(known) > 1 else None


def score_sentence(summary: Summary, quality: Quality) -> str:
    """Return a group's main figure, beside that of guessing."""
    (estimate, guessing, _), noised = quality.balanced, summary["privacy"]["metrics_noise"]
    opening = f"{quality.where[0].upper()}{quality.where[1:]}, {quality.label} is"
    if estimate:
        reach = f" (95% interval: {interval(estimate)})" if estimate.interval else ""
        return (
            f"{opening} {'about ' * bool(noised)}{_figure(estimate)}{reach} on "
            f"{counted(estimate.n, 'test image')}; always guessing scores {percent(guessing)}."
        )
    if noised and "against_guessing" in quality.score:
        return f"{opening} not known: some class has too few test images for the privacy noise."
    return f"{opening} not known: the sites did not send counts by class."


def _sentences(summary: Summary, quality: Quality) -> Iterator[str]:
    yield score_sentence(summary, quality)
    if (point := quality.score.get("decision")) and point["n"] and point["negatives"]:
        yield (
            f"At the operating point, sensitivity is {percent(point['sensitivity'])} and "
            f"specificity {percent(point['specificity'])}."
        )
    if (error := quality.score["metrics"].get("mae")) is not None:
        yield f"Its answers are off by {metric_named('mae').text(error)} on average."
    if quality.weakest_class:
        name, rate = quality.weakest_class
        found = f"{rate.value * rate.n:,.0f} of {counted(rate.n, 'image')}"
        noun = "class" if quality.metric == "balanced_accuracy" else "finding"
        yield f"The weakest {noun} is “{name}”, with {found} found."
    if quality.weakest_site:
        name, rate = quality.weakest_site
        yield f"The weakest site is {name}, at {_figure(rate)}."
    if (review := quality.score["metrics"].get("needs_review")) is not None:
        yield f"{percent(review)} of the images need review."


def _figure(estimate: Estimate) -> str:
    """Under secure sums a site gives whole percent, and no interval."""
    return percent(estimate.value) if estimate.interval else f"about {estimate.value:.0%}"


def _further_training(summary: Summary) -> Iterator[str]:
    if contest := summary.get("contest"):
        yield (
            f"On the validation images, the plan's first model scored {percent(contest['first'])} "
            f"and the one trained after it {percent(contest['trained'])}. "
            + (
                "That is a clear gain, so the second is kept."
                if contest["kept"] == "trained"
                else "That is no clear gain, so the first is kept."
            )
        )
    elif summary["rounds"] and summary.get("kept_round") == 0:
        yield "The rounds gave no clear gain on the validation images, so they were undone."


def new_site_text(summary: Summary) -> str:
    """Return what to expect at a new site, or why that is not known."""
    if not (expected := summary.get("new_site")):
        return (
            "This run has no estimate for a new site. That takes a planned run, two training "
            "domains or more, and neither secure sums nor DP."
        )
    return (
        f"At a new site, expect about {expected['estimate']:.0%} "
        f"{headline_named(expected['metric']).label} ({expected['low']:.0%} to "
        f"{expected['high']:.0%}), estimated by leaving each training domain out"
        f"{' of the head that the rounds began with' * expected.get('before_rounds', False)}."
    )
