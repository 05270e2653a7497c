"""The out-of-distribution detector: its scores on familiar, unseen and foreign images."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedwild.text import counted
from fedwild.trust.estimates import Estimate, pool, share_of
from server_app.report.blocks import Block, Name, Row, Share, Table, Text, note
from server_app.report.plot import SEEN, STYLES, UNSEEN, Axis, Plot, Point, Series, Style
from server_app.report.record import Record
from server_app.report.sections.clinical import group_title
from server_app.report.wording import role

FOREIGN_STYLES = (STYLES[2], STYLES[4], STYLES[3])


@dataclass(frozen=True)
class _Group:
    label: str
    scores: Sequence[Mapping[str, Any]]
    style: Style


def blocks(record: Record) -> Iterator[Block]:
    """Yield the histograms, and the share flagged in each domain and foreign set."""
    rows = list(_flagged(record))
    if record.summary.get("recalibrated"):
        yield note("This copy has new thresholds. To measure them, use “fedwild evaluate”.")
        return
    if not rows:
        yield note(
            "There is nothing to show: this run set no threshold for unfamiliar images, or the "
            "sites did not send what it flagged."
        )
        return
    yield Text(_in_words(record))
    table = Table(
        ["Images", "Flagged"], [(name, Share(each, odd)) for name, each, odd in rows], shown=6
    )
    plot = _histograms(record)
    yield Row([plot, table] if plot else [table])
    text = "A low rate on an unseen domain does not mean that the model is right there."
    if plot:
        text = f"The first and last bars also hold all that lies beyond them. {text}"
    if not record.summary.get("ood"):
        text += " No foreign images were tried; data.ood=PATH adds some to a simulation."
    yield note(text)


def _in_words(record: Record) -> str:
    text = "A detector is meant to flag images that are unlike the training sites' own."
    if rate := record.guard.get("false_alarms"):
        text += f" Its threshold aims to flag {100 * rate:g}% of familiar ones."
    found = {
        "at the training domains": share_of(record.domains(seen=True).values(), "flagged"),
        "on unseen data": share_of(record.domains(seen=False).values(), "flagged"),
        "of the foreign images, all of which it should flag": pool(
            (each["flagged"], each["n"]) for each in record.summary.get("ood", {}).values()
        ),
    }
    parts = [f"{each.value:.1%} {where}" for where, each in found.items() if each]
    text += f" It flagged {'; '.join(parts)}."
    if record.has_labels and (review := record.review(record.summary["domains"])) is not None:
        text += (
            f" With those that the model is unsure of, {review:.1%} of all test images need review."
        )
    return text


def _flagged(record: Record) -> Iterator[tuple[Name, Estimate, bool]]:
    for name, foreign in record.summary.get("ood", {}).items():
        if share := pool([(foreign["flagged"], foreign["n"])]):
            yield Name(name, f"foreign, {counted(share.n, 'image')}"), share, True
    for seen in (False, True):
        for name, score in record.domains(seen=seen).items():
            if share := share_of([score], "flagged"):
                yield Name(name, f"{role(seen)}, {counted(share.n, 'image')}"), share, not seen


def _groups(record: Record) -> list[_Group]:
    foreign = record.summary.get("ood", {})
    sets = {f"Foreign: {name}": [score] for name, score in foreign.items()}
    if len(sets) > len(FOREIGN_STYLES):
        sets = {"Foreign images": list(foreign.values())}
    return [
        _Group(group_title(record, True), list(record.domains(seen=True).values()), SEEN),
        _Group(group_title(record, False), list(record.domains(seen=False).values()), UNSEEN),
        *(_Group(*each, style) for each, style in zip(sets.items(), FOREIGN_STYLES, strict=False)),
    ]


def _histograms(record: Record) -> Plot | None:
    if len(inner := record.guard.get("ood_edges") or []) < 2:
        return None
    edges = [2 * inner[0] - inner[1], *inner, 2 * inner[-1] - inner[-2]]
    series = []
    for group in _groups(record):
        counts = np.sum(
            [each["ood_histogram"] for each in group.scores if "ood_histogram" in each], 0
        )
        if np.sum(counts):
            outline = _outline(edges, (counts / counts.sum()).tolist())
            series.append(Series(group.label, outline, group.style, "area"))
    if not series:
        return None
    height = Axis.of_shares(min(1, 1.1 * max(y for each in series for _, y in each.points)))
    threshold = record.guard["ood_threshold"]
    return Plot(
        "Share of images at each score",
        Axis.exactly(
            edges[0], edges[-1], f"Score ({record.guard['detector']}): higher is stranger"
        ),
        height,
        series,
        guides=[((threshold, 0), (threshold, height.high))],
        labels=[((threshold, 0.95 * height.high), "threshold")],
    )


def _outline(edges: Sequence[float], shares: Sequence[float]) -> list[Point]:
    steps = [(edges[i + side], share) for i, share in enumerate(shares) for side in (0, 1)]
    return [(edges[0], 0), *steps, (edges[-1], 0)]
