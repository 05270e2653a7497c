"""Runs as CSV tables: one row for each thing, unrounded, and empty where undefined."""

from collections.abc import Callable, Iterator, Sequence

from fedwild.documents import Notes
from fedwild.runs.summary import Score
from fedwild.tasks.metric_names import task_metrics
from fedwild.text import as_csv
from fedwild.trust.estimates import Estimate, share_of
from server_app.report.record import Record
from server_app.report.sections.classes import class_rates
from server_app.report.sections.coverage import class_coverage
from server_app.tracking.contract import round_scalars

FORMAT = 1
OF_LABELS = ("ece", "coverage", "set_size", "empty_sets")


def csv_files(runs: Sequence[Record]) -> dict[str, bytes]:
    """Return each table's content by its file name. A table with no rows is left out."""
    tables = {
        name: [{"format": FORMAT, "run": run.name, **row} for run in runs for row in rows_of(run)]
        for name, rows_of in TABLES.items()
    }
    return {f"{name}.csv": _as_csv(rows) for name, rows in tables.items() if rows}


def _runs(run: Record) -> Iterator[Notes]:
    row = {"recipe": run.summary["recipe"], "rounds": run.summary["rounds"]}
    for label, seen in (("worst_unseen", False), ("worst_seen", True)):
        name, result = run.worst(seen=seen) or (None, None)
        row |= {f"{label}_domain": name, **_spelt(label, result)}
        row[f"{label}_needs_review"] = run.review([name] if name else [])
    row |= _spelt("seen", run.result(run.domains(seen=True)))
    row["seen_needs_review"] = run.review(run.domains(seen=True))
    row |= {"noised": bool(run.noise)} | run.summary["usage"]
    yield row | {"task": run.task, "headline": run.headline} | _merged_metrics(run)


def _merged_metrics(run: Record) -> Notes:
    return {
        f"{'seen' if seen else 'unseen'}_{name}": score["metrics"][name]
        for seen, score in run.groups().items()
        for name in task_metrics([score["metrics"]])
        if not run.has_labels
    }


def _domains(run: Record) -> Iterator[Notes]:
    for name, score in run.summary["domains"].items():
        about = {"domain": name, "seen": score["seen"], "n": score["n"], "noised": bool(run.noise)}
        yield about | _metrics(run, score, run.result([name]))


def _sites(run: Record) -> Iterator[Notes]:
    for name, site in run.scorers().items():
        plain = {key: value for key, value in site.items() if not isinstance(value, dict | list)}
        about = {"site": name, **plain, "seen": run.trained(name), "noised": bool(run.noise)}
        yield about | _metrics(run, site, run.site_result(site))


def _classes(run: Record) -> Iterator[Notes]:
    for name, score in run.summary["domains"].items():
        covered = class_coverage([score])
        for label, (found, cleared) in class_rates(run, [score]).items():
            yield (
                {"domain": name, "seen": score["seen"], "class": label}
                | {"n": found.n if found else 0, **_spelt("sensitivity", found)}
                | {"negatives": cleared.n if cleared else 0, **_spelt("specificity", cleared)}
                | _spelt("coverage", covered.get(label))
                | (_flat(own) if "intervals" in (own := score["by_class"][label]) else {})
            )
        if not run.has_labels:
            for label, figures in score.get("by_class", {}).items():
                yield {"domain": name, "seen": score["seen"], "class": label, **_flat(figures)}


def _figures(run: Record) -> Iterator[Notes]:
    """Each class's and the operating point's, at each site and in all, however they are counted."""
    scores = [(name, run.trained(name), site) for name, site in run.scorers().items()]
    for site, seen, score in [*((None, *each) for each in run.groups().items()), *scores]:
        parts: list[tuple[str, str | None, str | None, Notes]] = [
            ("image", None, None, dict(score)),
            ("patient", None, None, score.get("by_patient", {})),
        ]
        for column, groups in score.get("by_column", {}).items():
            parts += [("image", column, value, own) for value, own in groups.items()]
        for unit, title, cell, own in parts:
            about = {"site": site, "seen": seen, "unit": unit, "column": title, "value": cell}
            yield from (about | row for row in _questions(own))


def _questions(score: Notes) -> Iterator[Notes]:
    for label, row in score.get("by_class", {}).items():
        if "intervals" in row:
            yield {"class": label, "is_operating_point": False, **_flat(row)}
    if "decision" in score:
        yield {"class": None, "is_operating_point": True, **_flat(score["decision"])}
    if "values" in score:
        yield _flat({"n": score["n"], **score["metrics"], "intervals": score["intervals"]})


def _joining(run: Record) -> Iterator[Notes]:
    for name, site in run.summary["sites"].items():
        for metric, figures in site.get("joining", {}).get("metrics", {}).items():
            yield {
                "site": name,
                "metric": metric,
                **figures,
                "own_weight": site["joining"]["own_weight"],
            }


def _flat(figures: Notes) -> Notes:
    row = {key: value for key, value in figures.items() if key != "intervals"}
    for name, (low, high) in figures.get("intervals", {}).items():
        row |= {f"{name}_low": low, f"{name}_high": high}
    return row


def _rounds(run: Record) -> Iterator[Notes]:
    for line in run.lines:
        yield {"round": line["round"], **round_scalars(line)}


def _metrics(run: Record, score: Score, headline: Estimate | None) -> Notes:
    if not run.has_labels:
        return {
            k: each
            for k, each in score["metrics"].items()
            if k not in OF_LABELS or each is not None
        }
    row = _spelt(run.headline, headline) | _spelt("coverage", share_of([score], "coverage"))
    return row | dict(score["metrics"])


def _spelt(name: str, share: Estimate | None) -> Notes:
    low, high = share.interval if share and share.interval else (None, None)
    return {name: share.value if share else None, f"{name}_low": low, f"{name}_high": high}


def _as_csv(rows: Sequence[Notes]) -> bytes:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    return as_csv(columns, ([row.get(key) for key in columns] for row in rows))


TABLES: dict[str, Callable[[Record], Iterator[Notes]]] = {
    "runs": _runs,
    "domains": _domains,
    "sites": _sites,
    "classes": _classes,
    "figures": _figures,
    "joining": _joining,
    "rounds": _rounds,
}
