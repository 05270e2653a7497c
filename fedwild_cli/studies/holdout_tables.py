"""A holdout study's summary as tables: for the terminal, in Markdown and in CSV."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

from fedwild.documents import Notes
from fedwild.tasks.metric_names import Metric, headline_named, main_metrics, task_metrics
from fedwild.text import as_cell, printable, table

Table = tuple[list[str], list[list[str]]]
REVIEW = "Needs review"


def plain(summary: Notes) -> str:
    """Return the tables and their notes for a terminal."""
    blocks = ["\n".join(table(*each)) for each in _tables(summary)]
    return "\n\n".join([*blocks, "\n".join(_notes(summary))]) + "\n"


def markdown(summary: Notes) -> str:
    """Return the tables and their notes in Markdown."""
    blocks = [
        "\n".join([_markdown_row(header), "|" + "---|" * len(header), *map(_markdown_row, rows)])
        for header, rows in _tables(summary)
    ]
    return "\n\n".join([*blocks, "\n".join(_notes(summary))]) + "\n"


def comma_separated(summary: Notes) -> str:
    """Return a row for each fold, with shares as fractions."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    figures = ["n", "validation", "cpu_seconds", "bytes_up"]
    defined = task_metrics(run.get("metrics", {}) for run in _runs(summary))
    others = [*(name for name in defined if name != summary["headline"]), "needs_review"]
    writer.writerow(["variant", "domain", "seed", "status", "score", *figures, *others])
    for name, variant in summary["variants"].items():
        for domain, fold in variant["folds"].items():
            for run in fold["runs"]:
                score, *rest = map(run.get("metrics", {}).get, [summary["headline"], *others])
                about = [as_cell(name), as_cell(domain), run["seed"], run["status"]]
                writer.writerow([*about, score, *map(run.get, figures), *rest])
    return text.getvalue()


def _tables(summary: Notes) -> list[Table]:
    if len(summary["variants"]) == 1:
        return [_by_domain(summary), _overview(summary)]
    return [_side_by_side(summary), _overview(summary)]


def _by_domain(summary: Notes) -> Table:
    headline = summary["headline"] or "score"
    others = main_metrics(headline, (fold["metrics"] for fold in summary["folds"].values()))
    title = others.pop(headline).title
    rows = [
        [
            domain,
            str(fold["n"] or "n/a"),
            _points(fold["metrics"].get(headline)),
            *(_span(fold["intervals"][over]) for over in ("seeds", "images")),
            _if_known(fold["metrics"].get("needs_review")),
            _points(fold["validation"]),
            *(_figure(metric, fold["metrics"].get(name)) for name, metric in others.items()),
        ]
        for domain, fold in summary["folds"].items()
    ]
    header = ["Unseen domain", "Images", title, "Over seeds", "Over images", REVIEW]
    header += ["Source validation", *(metric.title for metric in others.values())]
    return _without_blank_columns(header, rows)


def _side_by_side(summary: Notes) -> Table:
    rows = [
        [name, *(_points(f["metrics"].get(summary["headline"])) for f in each["folds"].values())]
        for name, each in summary["variants"].items()
    ]
    return ["Variant", *map(printable, summary["domains"])], rows


def _overview(summary: Notes) -> Table:
    header = ["Variant", "Mean", "Over seeds", "Over images", REVIEW, "Worst"]
    header += ["Balanced mean", "Balanced worst"]
    header += [f"Gain on {summary['baseline']}", "Wins", "Source validation", "CPU s", "MB up"]
    rows = [
        [
            name,
            _points(variant["mean"]),
            *(_span(variant["intervals"][over]) for over in ("seeds", "images")),
            _if_known(variant["needs_review"]),
            _points(variant["worst"]),
            *(_if_known(variant[key]) for key in ("balanced_mean", "balanced_worst")),
            *_gain(variant["difference"]),
            _points(variant["validation"]),
            _number(variant["cost"]["cpu_seconds"], 1, ".0f"),
            _number(variant["cost"]["bytes_up"], 1e-6, ".1f"),
        ]
        for name, variant in summary["variants"].items()
    ]
    return _without_blank_columns(header, rows)


def _if_known(share: float | None) -> str:
    return "" if share is None else _points(share)


def _gain(difference: Notes | None) -> list[str]:
    if difference is None:
        return ["", ""]
    gain = f"{100 * difference['mean']:+.1f}"
    if span := _span(difference["interval"], "+.1f"):
        gain += f" ({span})"
    return [gain, f"{difference['wins']}/{difference['pairs']}"]


def _notes(summary: Notes) -> Iterator[str]:
    seeds, variants = len(summary["seeds"]), summary["variants"].values()
    runs, metric = _runs(summary), headline_named(summary["headline"] or "score")
    label, over_images = metric.label, metric.counts_examples or not summary["headline"]
    yield (
        f"Percent {label} on the domain that was left out, "
        f"{f'averaged over {seeds} seeds' if seeds > 1 else 'with one seed'}. Costs are per fold."
    )
    if any(run.get("metrics", {}).get("needs_review") is not None for run in runs):
        yield f"{REVIEW}: the percent of that domain's images that the model leaves to a person."
    if seeds > 1 or over_images:
        yield "Intervals are 95%, and hold for these domains: a new site can fall outside them."
    if not over_images:
        yield f"There is no interval over images, as {label} is not a share of them."
    if seeds == 1:
        yield "One seed cannot show how much is luck in training. Add --seeds 3."
    if len(variants) > 1:
        yield "Gains are paired by domain and seed. Picking the best of many flatters its score."
    if any(run.get("noised") for run in runs):
        yield "Scores from private runs carry privacy noise, and have no interval over images."
    if missing := sum(run["status"] != "completed" for run in runs):
        yield f"{missing} of {len(runs)} folds have no result, so what depends on them is n/a."


def _runs(summary: Notes) -> list[Notes]:
    folds = (fold for each in summary["variants"].values() for fold in each["folds"].values())
    return [run for fold in folds for run in fold["runs"]]


def _without_blank_columns(header: list[str], rows: list[list[str]]) -> Table:
    kept = [index for index in range(len(header)) if any(row[index] for row in rows)]
    return [header[i] for i in kept], [[row[i] for i in kept] for row in rows]


def _figure(metric: Metric, value: float | None) -> str:
    return _points(value) if metric.is_share else metric.text(value)


def _points(share: float | None) -> str:
    return _number(share, 100, ".1f")


def _number(value: float | None, scale: float, style: str) -> str:
    return "n/a" if value is None else format(value * scale, style)


def _span(interval: Sequence[float] | None, style: str = ".1f") -> str:
    return " to ".join(format(100 * bound, style) for bound in interval or ())


def _markdown_row(cells: Sequence[str]) -> str:
    markup = r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])"
    return "| " + " | ".join(re.sub(markup, r"\\\g<0>", printable(c)) for c in cells) + " |"
