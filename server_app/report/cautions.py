"""What limits a run's verdict, and must stand beside it."""

from collections.abc import Iterator

from fedwild.messages.channels import ACTIVATIONS
from fedwild.runs.summary import balanced_of, better_than_guessing
from fedwild.tasks.metric_names import metric_named
from fedwild.text import counted, percent
from fedwild.trust.estimates import share_of
from server_app.report.quality import operating_point_cautions
from server_app.report.record import Record
from server_app.report.wording import listed

FEW_IMAGES = 100
"""Below this, an interval around 50% is wider than 20 points."""
MOST_FOR_REVIEW = 0.5
ACTIVATIONS_LEFT = (
    "Every training image left its site as the first layers' output, from which the server can "
    "rebuild it."
)


def cautions(record: Record) -> list[str]:
    """Return a sentence or two for each limit that applies to this run."""
    checks = [_demo, _activations, _no_unseen, _inherited, _recalibrated, _operating_point]
    checks += [_other_models, _noise]
    checks += [_review, _guessing, _support, _missing, _coverage, _warnings]
    return [text for check in checks for text in check(record)]


def first_cautions(record: Record) -> list[str]:
    """Return those without which the first figures would be taken for what they are not."""
    return [text for check in (_demo, _recalibrated, _operating_point) for text in check(record)]


def _demo(record: Record) -> Iterator[str]:
    if record.summary["simulated"] and record.settings.get("data.path") is None:
        yield "This run used FedWild's built-in demo images. It says nothing about your own data."


def _activations(record: Record) -> Iterator[str]:
    if ACTIVATIONS in record.summary["privacy"]["not_covered_by_dp"]:
        yield ACTIVATIONS_LEFT


def _no_unseen(record: Record) -> Iterator[str]:
    if record.domains(seen=False):
        return
    if holdout := record.settings.get("data.holdout"):
        yield f"{holdout} was to be kept out of training, but no site of that domain took part."
    else:
        yield (
            "No domain was kept out of training. Results at a new site are usually lower, often "
            "by far. To measure that, run with data.holdout=DOMAIN, or use “fedwild holdout”."
        )


def _inherited(record: Record) -> Iterator[str]:
    earlier = (record.summary["parent"] or {}).get("trained_on", ())
    if known := [name for name in record.domains(seen=False) if name in earlier]:
        yield f"This run began from a model trained on {listed(known)}, which is thus not unseen."


def _operating_point(record: Record) -> Iterator[str]:
    return operating_point_cautions(record.summary)


def _recalibrated(record: Record) -> Iterator[str]:
    if notes := record.summary.get("recalibrated"):
        yield (
            f"This copy's thresholds were refitted to {counted(notes['n'], 'image')} of "
            f"{notes['domain']}, and suit that site alone. What the old ones flagged and covered "
            "is in the original run's report."
        )
        if (head := notes.get("head", {})).get("own_weight"):
            name, after = next(iter(head["after"].items()))
            part, judged = "head", "in cross-validation"
            if "judged_on" in head:
                part, judged = "decoder", f"on the {head['judged_on']} images that it was spared"
            yield (
                f"Its {part} was fitted to them too, which took {metric_named(name).label} there "
                f"from {percent(head['before'][name])} to {percent(after)} {judged}. "
                f"All other results here are of the original {part}, to which {notes['domain']} "
                "was new. “fedwild evaluate” measures this one."
            )
        yield from notes.get("warnings", ())
        if notes.get("loosened_detector"):
            yield (
                f"The detector was loosened to accept {notes['domain']}, of which it had flagged "
                f"{percent(notes['before']['flagged'])}. It may now pass most foreign images: "
                "check it with “fedwild evaluate --ood”."
            )


def _other_models(record: Record) -> Iterator[str]:
    if record.summary.get("personalised_by") or record.summary.get("clusters"):
        yield (
            "Training sites were scored with their own or their cluster's model. Their results are "
            "not those of the shared model, which is the one that the run holds."
        )
    if record.summary.get("adapted_by"):
        yield (
            "Each site adapted the model to its test images before scoring it. Without that step, "
            "results may differ."
        )


def _review(record: Record) -> Iterator[str]:
    shares = {name: record.review([name]) or 0 for name in record.summary["domains"]}
    if most := [f"{percent(s)} on {name}" for name, s in shares.items() if s > MOST_FOR_REVIEW]:
        yield f"The model leaves most images for a person to review: {listed(most, 6)}."


def _noise(record: Record) -> Iterator[str]:
    if record.noise:
        yield (
            "For privacy, each site added noise to its counts of right and wrong answers, "
            f"typically {record.noise:.0f} images either way. The intervals allow for it. "
            f"With under {10 * record.noise:.0f} test images a site, the figures say little."
        )


def _guessing(record: Record) -> Iterator[str]:
    if not record.has_labels:
        return
    domains = record.summary["domains"]
    doubtful = [name for name, score in domains.items() if balanced_of(score).is_better is False]
    if doubtful and better_than_guessing(record.summary):
        yield f"The test images of {listed(doubtful)} alone do not show that it beats guessing."


def _support(record: Record) -> Iterator[str]:
    domains = record.summary["domains"]
    if small := [f"{name} ({n})" for name in domains if 0 < (n := domains[name]["n"]) < FEW_IMAGES]:
        advice = "Go by the intervals" if record.has_labels else "The figures are rough"
        ranking = ": which domain comes out worst may be chance" if len(domains) > 1 else ""
        yield f"There are few test images for {listed(small)}. {advice}{ranking}."


def _missing(record: Record) -> Iterator[str]:
    domains = record.summary["domains"]
    undefined = f"its test images leave {record.metric.label} undefined"
    scored = {name for name in domains if record.result([name])}
    unscored = [
        f"{name} ({score.get('reason', undefined if score['n'] else 'it has no result')})"
        for name, score in domains.items()
        if name not in scored
    ]
    if unscored:
        yield f"Not scored, and so left out of the verdict: {listed(unscored)}."
    silent = [
        name
        for name, site in record.scorers().items()
        if "reason" in site and record.domain_of(name) in scored
    ]
    if silent:
        yield f"No test results came from {listed(silent)}, so their domains' are partial."
    if left_out := sum(score.get("left_out", 0) for score in domains.values()):
        yield (
            f"The results leave out {counted(left_out, 'test image')} of classes that no site "
            "trained on, which the model cannot get right."
        )


def _coverage(record: Record) -> Iterator[str]:
    target = record.guard.get("target_coverage")
    covered = share_of(record.domains(seen=False).values(), "coverage")
    if target and covered and covered.high < target:
        yield (
            f"Prediction sets are meant to hold the true class for {target:.0%} of images. On "
            f"unseen data they held it for {percent(covered.value)}, so a new site should "
            "recalibrate on labelled images of its own."
        )


def _warnings(record: Record) -> Iterator[str]:
    if count := len(record.summary["warnings"]):
        yield f"The run gave {counted(count, 'warning')}, which its report lists."
