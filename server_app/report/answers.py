"""The questions that a clinical committee asks first, answered in plain words."""

from collections.abc import Iterator

from fedwild.documents import Notes
from fedwild.messages.channels import ACTIVATIONS, SAMPLES
from fedwild.runs.summary import DomainScore, balanced_of
from fedwild.tasks.metric_names import metric_named
from fedwild.text import counted, percent
from fedwild.trust.estimates import Estimate, mean_of
from server_app.report.quality import new_site_text, qualities, where_of
from server_app.report.record import Record
from server_app.report.wording import listed, with_interval

MOST_MISSED = 3


def answers(record: Record) -> list[tuple[str, str]]:
    """Return each question with its answer."""
    parts = {
        "What does it miss?": _misses,
        "How much must a person review?": _review,
        "For whom is it worse?": _worse_for,
        "Will it hold at a new site?": _new_site,
        "What left the sites?": _what_left,
    }
    return [(question, " ".join(answer(record))) for question, answer in parts.items()]


def _leading(record: Record) -> tuple[str, DomainScore] | None:
    """Return the unseen domains' score if there is one, and else the training ones'."""
    for seen, score in record.groups().items():
        return where_of(record.summary, seen), score
    return None


def _opening(where: str) -> str:
    return where[0].upper() + where[1:]


def _misses(record: Record) -> Iterator[str]:
    if not (leading := _leading(record)):
        yield "No test images were scored."
        return
    where, score = leading
    rows = {
        k: row for k, row in score.get("by_class", {}).items() if row.get("sensitivity") is not None
    }
    if (point := score.get("decision")) and point["n"]:
        positive = " or ".join(record.summary["decision"]["positive"])
        alarms = round(point["negatives"] * (1 - (point["specificity"] or 0)))
        yield (
            f"{_opening(where)}, it missed {_missed(point)} positive images ({positive}), and "
            f"raised a false alarm on {alarms:,} of {point['negatives']:,} others."
        )
        where = "by name"
    if rows:
        ranked = sorted(rows, key=lambda name: (rows[name]["sensitivity"], -rows[name]["n"]))
        worst = [
            f"{_missed(rows[k])} images of “{k}”" for k in ranked if rows[k]["sensitivity"] < 1
        ]
        yield f"{_opening(where)}, it missed {listed(worst[:MOST_MISSED]) or 'no test image'}."
        if len(worst) > MOST_MISSED:
            others = [rows[name] for name in ranked[MOST_MISSED:]]
            cases, found = (
                sum(r["n"] for r in others),
                sum(r["n"] * r["sensitivity"] for r in others),
            )
            rest = _missed({"n": cases, "sensitivity": found / cases})
            yield f"It missed {rest} of the other {record.task_options.class_nouns[1]}."
        if untested := [f"“{name}”" for name in score["by_class"] if name not in rows]:
            yield f"It was not tested there on {listed(untested, MOST_MISSED)}."
    elif "values" in score:
        mae, bias = (
            metric_named("mae").text(abs(score["metrics"][k] or 0)) for k in ("mae", "bias")
        )
        side = "high" if (score["metrics"]["bias"] or 0) > 0 else "low"
        target = f" for “{title}”" if (title := record.settings.get("data.label_column")) else ""
        yield f"{_opening(where)}, its answers{target} are off by {mae} on average."
        yield f"On the whole they are {bias} too {side}."
    else:
        yield from _misses_of_places(record, score, where)


def _misses_of_places(record: Record, score: DomainScore, where: str) -> Iterator[str]:
    metrics = score["metrics"]
    if (dice := metrics.get("dice")) is not None:
        # mIoU counts the background, which flatters a model of small lesions.
        overlap = f"its masks overlap the true ones by {percent(dice)} (Dice)"
        yield f"{_opening(where)}, {overlap}, leaving the background aside."
    else:
        value, meaning = percent(metrics.get(record.headline)), record.metric.meaning
        yield f"{_opening(where)}, its {record.metric.label} is {value}."
        if meaning:
            yield f"That is {meaning[0].lower()}{meaning[1:]}"
    if (recall := metrics.get("recall")) is not None:
        yield f"Its boxes missed {percent(1 - recall)} of the objects."
    if (failed := metrics.get("failed")) is not None:
        count = f"{round(failed * score['n']):,} of {counted(score['n'], 'case')}"
        yield f"It failed on {count}, with a Dice under 50%."
    if (held := metrics.get("margin_recall")) is not None:
        things = "objects" if dice is None else "true pixels"
        yield f"Even its wider margin missed {percent(1 - held)} of the average image's {things}."


def _missed(row: Notes) -> str:
    return f"{round(row['n'] * (1 - row['sensitivity'])):,} of {row['n']:,}"


def _review(record: Record) -> Iterator[str]:
    shares = [
        f"{percent(share)} of the images {where_of(record.summary, seen)}"
        for seen in (False, True)
        if (share := record.review(record.domains(seen=seen))) is not None
    ]
    if not shares:
        yield "That was not measured, so a person should check every answer."
        return
    if record.summary.get("task") == "multilabel":
        yield (
            "Every answer, since it cannot say when it is unsure of a finding. It flags "
            f"{listed(shares)} as unfamiliar."
        )
        return
    unsure = ", or cannot narrow down to one class" if record.has_labels else ""
    yield f"{listed(shares)}. These are the ones that it finds unfamiliar{unsure}."
    if "half_width" in (decision := record.guard.get("decision", {})):
        reach = metric_named("mae").text(decision["half_width"])
        yield f"Every answer comes with a range of ±{reach}."


def _worse_for(record: Record) -> Iterator[str]:
    lowest = next((each for each in qualities(record.summary)[::-1] if each.weakest_site), None)
    if lowest and lowest.weakest_site:
        name, result = lowest.weakest_site
        kind = "training" if lowest.seen else "unseen"
        yield f"The weakest {kind} site is {name}, with {lowest.label} {with_interval(result)}."
    elif len(record.scored(seen=True)) > 1 and (worst := record.worst(seen=True)):
        yield f"The weakest training domain is {worst[0]}, at {with_interval(worst[1])}."
    found = [
        (seen, *pair)
        for seen, s in record.groups().items()
        for pair in s.get("by_column", {}).items()
    ]
    gaps = [gap for seen, title, groups in found for gap in _gap(record, seen, title, groups)]
    if gaps:
        yield from gaps[:2]
    elif titles := sorted({title for _, title, groups in found if len(groups) > 1}):
        yield f"By {listed(titles)}, the test images show no clear difference."
        yield "Small groups can hide one."
    else:
        yield "It was not compared between groups of people, such as by sex or age."


def group_figure(group: Notes) -> tuple[str, Estimate] | None:
    """Return the metric that a subgroup is judged by, and its value."""
    if "values" in group:
        return "mae", Estimate(group["metrics"]["mae"], group["n"], (*group["intervals"]["mae"],))
    rows = [row for row in group["by_class"].values() if row["auroc"] is not None]
    each = [Estimate(row["auroc"], row["n"], (*row["intervals"]["auroc"],)) for row in rows]
    return ("auroc", mean_of(each)) if each else None


def _gap(record: Record, seen: bool, title: str, groups: Notes) -> Iterator[str]:
    figures = {name: figure for name, each in groups.items() if (figure := group_figure(each))}
    if len(figures) < 2:
        return
    low, *_, high = sorted(figures, key=lambda name: figures[name][1].value)
    if figures[low][1].high < figures[high][1].low:
        metric = metric_named(figures[low][0])
        worst, best = (low, high) if metric.is_share else (high, low)
        values = (metric.text(figures[name][1].value) for name in (worst, best))
        yield (
            f"{_opening(where_of(record.summary, seen))}, it is clearly worse for {title} "
            f"“{worst}” than for “{best}” ({metric.label} {' against '.join(values)})."
        )


def _new_site(record: Record) -> Iterator[str]:
    summary, groups = record.summary, record.groups()
    figures = {seen: balanced_of(each).estimate for seen, each in groups.items()}
    label = (
        qualities(summary)[0].label if all(figures.values()) and figures else record.metric.label
    )
    if not all(figures.values()):
        figures = {seen: record.result(record.domains(seen=seen)) for seen in groups}
    if unseen := figures.get(False):
        trained = (
            f", against {percent(own.value)} where it was trained"
            if (own := figures.get(True))
            else ""
        )
        yield f"{_opening(where_of(summary, False))}, {label} is {with_interval(unseen)}{trained}."
    if summary.get("new_site"):
        yield new_site_text(summary)
    elif not unseen:
        yield "This run does not show that: no site was kept out. Expect it to be worse there."
    if summary.get("site_shortcut"):
        yield "The site alone predicts the label, so the model may have learnt the scanner."


def _what_left(record: Record) -> Iterator[str]:
    privacy = record.summary["privacy"]
    bare = set(privacy["not_covered_by_dp"])
    if record.settings.get("data.pool"):
        yield "All images did: this run pooled them in one place, as a baseline."
        return
    if ACTIVATIONS in bare:
        yield "Every training image left in a form from which the server can rebuild it."
    else:
        yield (
            "Pictures of a few test images left."
            if SAMPLES in bare
            else "No image and no file name left."
        )
    sent = (
        "updates of the model" if "weights" in privacy["descriptions"] else "sums of image features"
    )
    yield f"The sites sent {sent}, and counts of results."
    if not bare:
        yield "All of it had noise added, which limits what anyone can learn about one image."
    elif privacy["masked"]:
        yield "The server saw most of it only as a total over the sites."
        yield "That can still say something about single images."
    else:
        yield "Most of it is exact, so the server must be trusted."
        yield "It could test whether a given image was used."
    if record.summary["simulated"]:
        yield f"This was a simulation of {counted(len(record.scorers()), 'site')} on one machine."
