"""`report.html`: a run's tables and curves, in one file that opens offline."""

from collections.abc import Sequence
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

from fedwild.runs.folder import RunFolder
from fedwild.storage import write_atomically
from server_app.report_template import TEMPLATE
from server_app.summary import Table, domain_table, remarks, site_table
from strategies.contracts import Notes

WIDTH, HEIGHT = 560, 180
MOST_SITES_SHOWN = 12
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


class Curve(NamedTuple):
    """A polyline in a chart's own coordinates."""

    label: str
    points: str
    colour: str
    dashed: bool


class Chart(NamedTuple):
    """Curves over the rounds."""

    title: str
    top: float
    curves: list[Curve]


def write_report(folder: RunFolder, summary: Notes) -> None:
    """Write the page. Every name in it is escaped."""
    lines = folder.metrics()
    page = Environment(autoescape=True, undefined=StrictUndefined).from_string(TEMPLATE)
    html = page.render(
        summary=summary,
        domains=domain_table(summary),
        sites=site_table(summary),
        shift=_shift_table(summary),
        remarks=list(remarks(summary)),
        charts=[chart for chart in _charts(summary, lines) if chart.curves],
        last_round=len(lines),
        width=WIDTH,
        height=HEIGHT,
    )
    write_atomically(folder.report_file, html.encode())


def _charts(summary: Notes, lines: Sequence[Notes]) -> list[Chart]:
    headline = summary["headline"]
    scores = {line["round"] - 1: line.get("validation_before", {}).get(headline) for line in lines}
    scores[len(lines)] = summary["validation"][headline]
    weights = {
        name: {line["round"]: line.get("weights", {}).get(name) for line in lines}
        for name in list(summary["sites"])[:MOST_SITES_SHOWN]
    }
    heaviest = max(max(line.get("weights", {}).values(), default=0) for line in lines)
    return [
        _chart(f"Validation {headline} at the training sites", {"": scores}, 1, len(lines)),
        _chart(
            "Each site's weight in the average",
            weights,
            min(1, round(heaviest + 0.06, 1)),
            len(lines),
        ),
    ]


def _chart(
    title: str, series: dict[str, dict[int, float | None]], top: float, rounds: int
) -> Chart:
    curves = []
    for index, (label, values) in enumerate(series.items()):
        points = [
            f"{WIDTH * x / rounds:.1f},{HEIGHT * (1 - y / top):.1f}"
            for x, y in values.items()
            if y is not None
        ]
        if len(points) > 1:
            colour = COLOURS[index % len(COLOURS)]
            curves.append(Curve(label, " ".join(points), colour, dashed=index >= len(COLOURS)))
    return Chart(title, top, curves)


def _shift_table(summary: Notes) -> Table | None:
    mmd = summary.get("shift", {}).get("mmd", {}).get("value")
    if not mmd or len(mmd) > MOST_SITES_SHOWN:
        return None
    rows = [[name, *(f"{value:.2f}" for value in row.values())] for name, row in mmd.items()]
    return Table(["", *mmd], rows)
