"""How the training sites' images differ, as far as their noised descriptors show."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fedwild.text import counted
from server_app.report.blocks import Bar, Block, Name, Row, Table, Text, note
from server_app.report.heatmap import Heatmap
from server_app.report.plot import LABELS_LEFT_FROM, OTHERS, Axis, Plot, Point, Series
from server_app.report.record import Record
from server_app.report.wording import listed

Distances = Mapping[str, Mapping[str, float]]
MOST_LABELS = 10
LONGEST_LABEL = 16
LEAST_SCALE = 0.3
"""A map is never drawn closer than this, or it would blow noise up into clusters."""


def blocks(record: Record) -> Iterator[Block]:
    """Yield the map and the table of distances, and the other measures that the run took."""
    shift = {name: each["value"] for name, each in record.summary.get("shift", {}).items()}
    if not shift:
        yield note("This run measured no shift between sites. The dp_descriptors method does.")
        return
    if distances := shift.get("mmd"):
        names = sorted(distances, key=lambda name: (record.domain_of(name), name))
        yield Text(" ".join(_in_words(record, distances, shift)))
        yield Row([_map(record, distances, names), _heatmap(record, distances, names)])
        yield note(
            "Distance is the maximum mean discrepancy between two sites' noised summaries of "
            f"{_described(record)}. A small one may be noise alone, and sites at 0 may still "
            "differ in what the summaries miss. The map flattens the distances to two dimensions. "
            "Held-out sites send no summary, and are not on it."
        )
    elif "mmd" in shift:
        yield Text(
            "This run does not show how its sites' images differ. That needs 2 to 100 sites with "
            "enough images to compare."
        )
    if blurred := shift.get("too_small_to_compare"):
        yield note(
            f"{counted(len(blurred), 'site has', 'sites have')} too few images to show through "
            f"the privacy noise: {listed(blurred, 6)}."
        )
    if apart := shift.get("sliced_wasserstein"):
        yield _distance_table(apart)


def layout(distances: Distances, names: Sequence[str]) -> list[Point]:
    """Return points in the plane that keep the distances best, by classical scaling."""
    squared = np.array([[distances[a][b] for b in names] for a in names]) ** 2
    centring = np.eye(len(names)) - 1 / len(names)
    values, vectors = np.linalg.eigh(-centring @ squared @ centring / 2)
    points = vectors[:, :-3:-1] * np.sqrt(values[:-3:-1].clip(min=0))
    # An eigenvector's sign is arbitrary, and the same run should always give the same map.
    points *= np.where(points[0] > 0, -1, 1)
    return [(x, y) for x, y in (points - points.min(axis=0)).tolist()]


def _in_words(record: Record, distances: Distances, shift: Mapping[str, Any]) -> Iterator[str]:
    yield from _who_was_compared(record, sorted(distances))
    pairs = [(a, b) for a in distances for b in distances if a < b]
    first, second = max(pairs, key=lambda pair: distances[pair[0]][pair[1]])
    if not (furthest := distances[first][second]):
        yield "The compared summaries differ by no more than the privacy noise would make them."
    elif len(pairs) == 1:
        yield f"The two sites' summaries lie {furthest:.2f} apart."
    else:
        yield f"The summaries furthest apart are those of {first} and {second}, at {furthest:.2f}."
    if record.has_labels and (index := shift.get("non_iid_index")) is not None:
        yield (
            f"For each of these sites to have their joint mix of classes, {index:.0%} of their "
            "images would have to change class; the noise adds to that."
        )


def _who_was_compared(record: Record, names: Sequence[str]) -> Iterator[str]:
    sites = record.summary["sites"]
    if len(names) == len(sites):
        yield f"All {len(names)} training sites were compared."
    else:
        some = f"{len(names)} of the {len(sites)} training sites"
        yield f"Only {some} were compared: {listed(names)}."
    compared = {record.domain_of(name) for name in names}
    if len(compared) == 1:
        yield f"They are all of one domain, {min(compared)}, so no two domains were compared."
    elif missing := sorted(set(map(record.domain_of, sites)) - compared):
        yield f"Nothing here shows how {listed(missing)} may differ."


def _described(record: Record) -> str:
    has_encoder = record.settings.get("dp_descriptors.encoder")
    return "an encoder's features" if has_encoder else "colour and texture"


def _map(record: Record, distances: Distances, names: Sequence[str]) -> Plot:
    points = np.array(layout(distances, names))
    scale = Axis.exactly(0, 1.2 * max(LEAST_SCALE, points.max()), "Distance")
    points += (scale.high - points.max(axis=0)) / 2
    places = {name: (x, y) for name, (x, y) in zip(names, points.tolist(), strict=True)}
    series = [
        Series(
            "others" if style == OTHERS else domain,
            [places[name] for name in names if record.domain_of(name) == domain],
            style,
            "dots",
        )
        for domain, style in sorted(record.domain_styles().items())
    ]
    labels = _labels(places, scale.high) if len(names) <= MOST_LABELS else []
    return Plot(
        "Map: near means similar summaries", scale, scale, series, labels=labels, square=True
    )


def _labels(places: Mapping[str, Point], extent: float) -> list[tuple[Point, str]]:
    """Name each point: beside its cluster, and a line lower where two names would overlap."""
    labels: list[tuple[Point, str]] = []
    line = 0.05 * extent
    for name, (x, y) in sorted(places.items(), key=lambda item: -item[1][1]):
        above = [other[1] for other, _ in labels if abs(other[0] - x) < 0.45 * extent]
        text = name if len(name) <= LONGEST_LABEL else f"{name[:9]}…{name[-6:]}"
        near = [place[0] for place in places.values() if math.dist(place, (x, y)) < 2 * line]
        edge = min(near) if 100 * x / extent > LABELS_LEFT_FROM else max(near)
        labels.append(((edge, min([y, *(each - line for each in above)])), text))
    return labels


def _heatmap(record: Record, distances: Distances, names: Sequence[str]) -> Heatmap:
    rows = [[distances[a][b] for b in names] for a in names]
    top = max(LEAST_SCALE, *map(max, rows))
    return Heatmap(
        "Distance between each pair of sites",
        names,
        [[value / top for value in row] for row in rows],
        [[f"{value:.2f}" for value in row] for row in rows],
        ("0", f"{top:.2f}"),
        [record.domain_of(name) for name in names],
    )


def _distance_table(apart: Mapping[str, float]) -> Table:
    top = max(apart.values()) or 1
    rows = [
        (Name(name), Bar(f"{value:.3f}", value / top))
        for name, value in sorted(apart.items(), key=lambda item: -item[1])
    ]
    return Table(
        ["Site", "Sliced Wasserstein distance"], rows, "Each of these sites against the others"
    )
