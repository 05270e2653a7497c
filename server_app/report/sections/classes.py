"""Sensitivity and specificity of each class, and which classes are taken for which."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fedwild.runs.summary import Score
from fedwild.text import counted
from fedwild.trust.estimates import Estimate, pool
from server_app.report.blocks import Block, Name, Row, Rows, Share, Table, Text, note
from server_app.report.heatmap import Heatmap
from server_app.report.record import Record
from server_app.report.sections.clinical import class_tables, group_title
from server_app.report.wording import listed

Rates = dict[str, tuple[Estimate | None, Estimate | None]]
FEW_CASES = 10


def blocks(record: Record) -> Iterator[Block]:
    """Yield a table and a confusion matrix for unseen domains, and for trained ones."""
    if not record.has_labels:
        return
    rates = {seen: class_rates(record, class_scores(record, seen)) for seen in (False, True)}
    if not (rates := {seen: each for seen, each in rates.items() if each}):
        yield note("There are no results by class: the sites did not send such counts in this run.")
        return
    yield Text(" ".join(_weakest(each, _where(record, seen)) for seen, each in rates.items()))
    yield from class_tables(record) or [
        Row([_table(each, group_title(record, seen), seen) for seen, each in rates.items()]),
        note(
            "Sensitivity: of a class's images, the share that the model named as that class. "
            "Specificity: of all other images, the share that it did not. A class with no test "
            "image has none."
        ),
    ]
    yield note(f"The lowest sensitivity comes first.{_rare(rates)}")
    if matrices := [each for seen in rates if (each := _confusion(record, seen))]:
        yield Row(matrices)
        yield note("A row is the true class, and a column the model's answer.")


def findings(record: Record) -> Iterator[Block]:
    """Yield the same figures for findings, of which an image may have several."""
    if record.summary.get("task") == "multilabel":
        yield from class_tables(record)


def class_rates(record: Record, scores: Sequence[Score]) -> Rates:
    """Return each class's sensitivity and specificity over several domains or sites."""
    if not record.has_labels:
        return {}
    tables = [score["by_class"] for score in scores if score.get("by_class")]
    rates = {
        label: (
            pool((each[label]["sensitivity"], each[label]["n"]) for each in tables),
            pool((each[label]["specificity"], each[label]["negatives"]) for each in tables),
        )
        for label in record.summary["classes"]
    }
    return rates if any(sensitivity for sensitivity, _ in rates.values()) else {}


def class_scores(record: Record, seen: bool) -> list[Score]:
    """Under secure sums, only the training sites together have counts by class."""
    scores: list[Score] = list(record.domains(seen=seen).values())
    is_summed = seen and not any("by_class" in each for each in scores)
    return [record.summary["all_seen"]] if is_summed else scores


def _worst_first(rates: Rates) -> list[str]:
    def order(label: str) -> tuple[float, int]:
        return (each.value, -each.n) if (each := rates[label][0]) else (math.inf, 0)

    return sorted(rates, key=order)


def _where(record: Record, seen: bool) -> str:
    """Name the domains, if only some of them sent counts by class."""
    domains = record.domains(seen=seen)
    if 0 < len(sent := [name for name in domains if domains[name].get("by_class")]) < len(domains):
        return f"On {listed(sent)}"
    return "Where it was trained" if seen else "On unseen data"


def _weakest(rates: Rates, where: str) -> str:
    label = _worst_first(rates)[0]
    sensitivity = rates[label][0]
    assert sensitivity is not None
    absent = [f"“{name}”" for name, (each, _) in rates.items() if each is None]
    untested = f" There was no test image of {listed(absent)}." if absent else ""
    if sensitivity.value == 1:
        return f"{where}, the model got every test image right.{untested}"
    missed = [f"“{name}”" for name, (each, _) in rates.items() if each and not each.value]
    if len(missed) > 1:
        return f"{where}, the model found no image of {listed(missed, 6)}.{untested}"
    found = f"{sensitivity.value * sensitivity.n:,.0f} of {counted(sensitivity.n, 'image')}"
    return f"{where}, the class found least often is “{label}”: {found}.{untested}"


def _table(rates: Rates, title: str, seen: bool) -> Table:
    rows: Rows = [
        (
            Name(label, f"n = {sensitivity.n if (sensitivity := rates[label][0]) else 0:,}"),
            *(Share(rate, not seen) for rate in rates[label]),
        )
        for label in _worst_first(rates)
    ]
    return Table(["Class", "Sensitivity", "Specificity"], rows, title, shown=10)


def _rare(rates: dict[bool, Rates]) -> str:
    supports = [rate.n for each in rates.values() for rate, _ in each.values() if rate]
    if min(supports) >= FEW_CASES:
        return ""
    return f" Where n is under {FEW_CASES}, a class's place in the order is mostly chance."


def _confusion(record: Record, seen: bool) -> Heatmap | None:
    scores = class_scores(record, seen)
    if not (matrices := [score["confusion"] for score in scores if score.get("confusion")]):
        return None
    counts = np.sum(matrices, axis=0)
    return Heatmap(
        group_title(record, seen),
        record.summary["classes"],
        (counts / counts.sum(axis=1, keepdims=True).clip(min=1)).tolist(),
        [[f"{count:.0f}" if count else "" for count in row] for row in counts],
        ("None of a row's images", "all"),
    )
