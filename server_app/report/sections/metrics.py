"""All of a task's metrics, for the tasks that have more than accuracy."""

from collections.abc import Iterable, Iterator, Sequence

from fedwild.documents import Notes
from fedwild.tasks.metric_names import (
    TARGETS,
    Metric,
    by_target,
    metric_named,
    split_target,
    task_metrics,
)
from fedwild.tasks.volumes.options import VolumeOptions
from fedwild.text import counted
from server_app.report.blocks import Block, Bullets, Name, Rows, Table, Text, note
from server_app.report.record import Record
from server_app.report.wording import role

Scores = list[tuple[Name, Notes]]
"""Each row's name, and its metrics."""


def blocks(record: Record) -> Iterator[Block]:
    """Yield the metrics by domain, in a table for each target if there are several."""
    if record.has_labels:
        return
    scores = _scores(record)
    if not (names := task_metrics(metrics for _, metrics in scores)):
        yield note("The test images define none of this task's metrics.")
        return
    if targets := by_target(names):
        yield from (_table(record, scores, own, target) for target, own in targets.items())
    else:
        yield _table(record, scores, names)
    yield _meanings(_own(record, name) for name in names)
    if any(None in map(metrics.get, names) for _, metrics in scores):
        yield note("n/a: the test images hold too little to define it.")
    if record.task in ("detection", "segmentation"):
        yield from _about_objects(record)
    if record.task == VolumeOptions.name:
        yield note(
            "Every scan is scored on its own voxels. Each site has each test scan's Dice and "
            "surface distances in cases.csv in its state folder, and pictures of the worst in "
            "worst_cases.png. Averages by scan, such as HD95, are given here only where every "
            "site has at least its min_images test scans with the class."
        )
        yield _about_margin(record, "scan", "structures' voxels")


def _about_objects(record: Record) -> Iterator[Block]:
    yield note(
        "Every image is scored on its file's own pixels. Each site has each test image's figures "
        "in cases.csv in its state folder, and pictures of the worst in worst_cases.png. Averages "
        "by image are given here only from sites with at least their min_images test images."
    )
    things = "objects" if record.task == "detection" else "objects' pixels"
    yield _about_margin(record, "image", things)


def _about_margin(record: Record, case: str, things: str) -> Block:
    if "margin" not in (decision := record.guard.get("decision", {})):
        return Text("This model has no margin, so nothing bounds how much it misses.", "caution")
    return Text(
        f"The margin is all that has a probability of {decision['margin']:.2g} or more. "
        f"It was set on {counted(round(decision['risk_cases']), case)} to hold "
        f"{1 - decision['risk']:.0%} of the average {case}'s {things}. That is no promise for one "
        f"{case}, or for a new site until it runs “fedwild recalibrate”."
    )


def side_by_side(runs: Sequence[Record]) -> Iterator[Block]:
    """Yield several runs' merged metrics. A target has one row, learned alone or among others."""
    rows: dict[tuple[bool, str, Metric], dict[str, float | None]] = {}
    for run in runs:
        for seen, score in run.groups().items():
            for name in task_metrics([score["metrics"]]):
                target = split_target(name)[0] or (run.task if run.task in TARGETS else "")
                values = rows.setdefault((seen, target, _own(run, name)), {})
                values[run.name] = score["metrics"][name]
    if all(run.has_labels for run in runs) or not rows:
        return
    for seen in sorted({key[0] for key in rows}):
        cells: Rows = [
            (Name(metric.title, target), *(metric.text(values.get(run.name)) for run in runs))
            for (is_seen, target, metric), values in rows.items()
            if is_seen == seen
        ]
        title = "Training domains" if seen else "Unseen domains"
        yield Table(["Metric", *(run.name for run in runs)], cells, title)
    yield _meanings(metric for *_, metric in rows)


def _scores(record: Record) -> Scores:
    scores = []
    for seen in (False, True):
        domains = record.domains(seen=seen)
        if len(domains) > 1 and (merged := record.merged(domains)):
            scores.append((Name("All together", role(seen)), merged["metrics"]))
        scores += [(Name(name, role(seen)), score["metrics"]) for name, score in domains.items()]
    return scores


def _table(record: Record, scores: Scores, names: Sequence[str], title: str = "") -> Table:
    columns = {name: _own(record, name) for name in names}
    rows: Rows = [
        (about, *(metric.text(metrics.get(name)) for name, metric in columns.items()))
        for about, metrics in scores
    ]
    header = ["Domain", *(metric.title for metric in columns.values())]
    return Table(header, rows, title, shown=4 if title else 12)


def _own(record: Record, name: str) -> Metric:
    """Return a metric under its own label, without its target's."""
    if name == record.headline:
        return record.metric
    return metric_named(split_target(name)[1], record.task)


def _meanings(metrics: Iterable[Metric]) -> Block:
    texts = [f"{each.title}: {each.meaning}" for each in dict.fromkeys(metrics) if each.meaning]
    return Bullets(texts, title="What they mean") if texts else note("The task defines these.")
