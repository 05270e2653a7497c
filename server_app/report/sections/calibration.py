"""Whether the model's confidence can be taken at its word."""

from collections.abc import Iterator, Sequence

from fedwild.runs.summary import Score
from fedwild.text import percent
from fedwild.trust.estimates import Estimate, pool
from server_app.report.blocks import Block, Name, Row, Rows, Table, Text, note
from server_app.report.plot import SEEN, UNSEEN, Axis, Plot, Series
from server_app.report.record import Record
from server_app.report.sections.clinical import group_title
from server_app.report.wording import role

Bins = list[tuple[float, Estimate]]
"""Each filled bin's mean confidence, and its accuracy."""
FEWEST_IN_BIN = 10


def blocks(record: Record) -> Iterator[Block]:
    """Yield the reliability diagram, and each domain's calibration error."""
    if not record.has_labels:
        return
    groups = {seen: bins_of(list(record.domains(seen=seen).values())) for seen in (False, True)}
    if not (groups := {seen: bins for seen, bins in groups.items() if bins}):
        yield note("There is nothing to show: the sites sent no counts by confidence in this run.")
        return
    yield Text(" ".join(_in_words(bins, seen) for seen, bins in groups.items()))
    series = [_series(record, bins, seen) for seen, bins in groups.items()]
    scales = Axis.of_shares(title="The model's confidence"), Axis.of_shares()
    plot = Plot("Share answered right", *scales, series, guides=[((0, 0), (1, 1))], square=True)
    yield Row([plot, _table(record)] if plot.keys() else [_table(record)])
    text = "ECE is the mean gap between confidence and accuracy; few images inflate it."
    if plot.keys():
        text = (
            "On the dotted line, confidence is accurate; below it, the model is too sure. Points "
            f"with under {FEWEST_IN_BIN} images are left out. {text}"
        )
    if (temperature := record.guard.get("temperature") or 1) != 1:
        text += f" Confidence was rescaled with a temperature of {temperature:.2f}."
    yield note(text)


def bins_of(scores: Sequence[Score]) -> Bins:
    """Return the bins of several domains together."""
    tables = [score["reliability"] for score in scores if score.get("reliability")]
    bins = []
    for index in range(len(tables[0]["n"]) if tables else 0):
        confidence, accuracy = (
            pool((each[key][index], each["n"][index]) for each in tables)
            for key in ("confidence", "accuracy")
        )
        if confidence and accuracy:
            bins.append((confidence.value, accuracy))
    return bins


def _means(bins: Bins) -> tuple[float, float]:
    total = sum(each.n for _, each in bins)
    return (
        sum(confidence * each.n for confidence, each in bins) / total,
        sum(each.value * each.n for _, each in bins) / total,
    )


def _in_words(bins: Bins, seen: bool) -> str:
    confidence, accuracy = _means(bins)
    where = "Where it was trained, the model" if seen else "On unseen data, the model"
    return f"{where} was {confidence:.0%} sure on average, and right {accuracy:.0%} of the time."


def _series(record: Record, bins: Bins, seen: bool) -> Series:
    filled = [(confidence, each) for confidence, each in bins if each.n >= FEWEST_IN_BIN]
    return Series(
        group_title(record, seen),
        [(confidence, each.value) for confidence, each in filled],
        SEEN if seen else UNSEEN,
        "line dots",
        [(confidence, each.low, each.high) for confidence, each in filled],
    )


def _table(record: Record) -> Table:
    rows: Rows = [
        (Name(name, role(seen)), *map(percent, (*_means(bins), score["metrics"].get("ece"))))
        for seen in (False, True)
        for name, score in record.domains(seen=seen).items()
        if (bins := bins_of([score]))
    ]
    return Table(["Domain", "Mean confidence", "Accuracy", "ECE"], rows, shown=7)
