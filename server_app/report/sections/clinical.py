"""Diagnostic figures with their intervals: at the operating point, by patient and by subgroup."""

from collections.abc import Iterator, Mapping, Sequence

from fedwild.documents import Notes
from fedwild.runs.summary import SiteScore
from fedwild.tasks.metric_names import CLINICAL, metric_named
from fedwild.text import counted, percent
from server_app.report.answers import group_figure
from server_app.report.blocks import Block, Bullets, Cell, Name, Ranged, Rows, Table, Text, note
from server_app.report.record import Record
from server_app.report.wording import listed, role

Named = Sequence[tuple[Name, Notes]]
MEANINGS = [f"{(each := metric_named(name)).title}: {each.meaning}" for name in CLINICAL[:4]]
MEANINGS += [
    "AUROC: The chance that a positive image gets a higher probability than a negative one.",
    "AUPRC: Precision averaged over all thresholds. Guessing scores the observed share.",
    "Predicted and observed: The model's mean probability, and the share that was positive. They "
    "are close if its probabilities can be taken at their word.",
]


def group_title(record: Record, seen: bool) -> str:
    """Return what a page calls the trained domains together, or the unseen ones."""
    return "Training domains" if seen else f"Unseen: {listed(list(record.domains(seen=False)), 3)}"


def figure_table(rows: Named, heading: str, title: str = "", shown: int = 12) -> Table:
    """Return each question's figures."""
    keys = (*CLINICAL, "predicted", "observed")
    cells: Rows = [
        (
            Name(name.text, ", ".join(filter(None, [name.detail, _support(row)]))),
            *(_cell(key, row[key], row["intervals"].get(key)) for key in keys),
        )
        for name, row in rows
    ]
    return Table([heading, *(metric_named(key).title for key in keys)], cells, title, shown)


def _support(row: Notes) -> str:
    return f"{row['n']:,} of {row['n'] + row['negatives']:,}"


def _cell(key: str, value: float | None, ends: Sequence[float] | None) -> Cell:
    if key == "mae":
        text = metric_named(key).text
        return Ranged(text(value), "–".join(map(text, ends or ())))
    return Ranged(percent(value), "–".join(f"{100 * each:.0f}" for each in ends or ()))


def _by_class(rows: Mapping[str, Notes], detail: str = "") -> Named:
    """The lowest sensitivity comes first, and a class with no case last."""
    ranked = sorted(rows.items(), key=lambda each: (not each[1]["n"], each[1]["sensitivity"] or 0))
    return [(Name(label, detail), row) for label, row in ranked if "intervals" in row]


def _single_sites(record: Record) -> dict[str, SiteScore]:
    """A site that is the only one of its kind is already shown as the whole."""
    kinds = record.summary["held_out_sites"], record.summary["sites"]
    return {name: site for sites in kinds if len(sites) > 1 for name, site in sites.items()}


def class_tables(record: Record) -> list[Block]:
    """Return every class's figures: in all, by patient, and at each site."""
    noun, groups = record.task_options.class_nouns[0].capitalize(), record.groups()
    tables = [
        figure_table(rows, noun, group_title(record, seen) + kind)
        for seen, score in groups.items()
        for kind, own in (("", score), (", by patient", score.get("by_patient", {})))
        if (rows := _by_class(own.get("by_class", {})))
    ]
    at_sites = [
        (name, row)
        for site, score in _single_sites(record).items()
        for name, row in _by_class(score.get("by_class", {}), site)
        if row["n"]
    ]
    if at_sites:
        tables.append(figure_table(at_sites, noun, "At each site", shown=3))
    small_print = (
        "Below each name stands the number of positives among all. Ranges are 95% intervals, which "
        "allow for several images of one patient. A patient is judged by the mean probability of "
        "their images, and has whatever any of those shows. PPV and NPV hold only for this mix of "
        "cases. n/a: there is no case to define it."
    )
    return [*tables, Bullets(MEANINGS, title="What they mean"), note(small_print)] if tables else []


def operating_point(record: Record) -> Iterator[Block]:
    """Yield where the threshold lies, and what it gave."""
    if not (point := record.summary.get("decision")):
        return
    basis = "that the model had not been fitted to"
    if record.summary.get("new_site") and not record.summary.get("recalibrated"):
        basis = "each scored by a model that had never seen its site"
    yield Text(
        f"An image is called positive for {' or '.join(point['positive'])} if that probability is "
        f"at least {100 * point['threshold']:.3g}%. The threshold was set to find "
        f"{point['target_sensitivity']:.0%} of {counted(point['positives'], 'positive image')}, "
        f"{basis}. There it cleared {percent(point['calibration_specificity'])} of the others."
        + " No test image had a part in that."
        * (not record.summary.get("recalibrated"))
    )
    rows = [
        (Name(group_title(record, seen), kind), own["decision"])
        for seen, score in record.groups().items()
        for kind, own in (("images", score), ("patients", score.get("by_patient", {})))
        if "decision" in own
    ]
    sites = _single_sites(record).items()
    rows += [(Name(k, role(record.trained(k))), s["decision"]) for k, s in sites if "decision" in s]
    if rows:
        yield figure_table(rows, "On the test images of")


def subgroups(record: Record) -> Iterator[Block]:
    """Yield the figures by each column that the run named, and a regression's by site."""
    groups = record.groups()
    rows: list[tuple[Name, Mapping[str, object]]]
    if any("values" in score for score in groups.values()):
        rows = [
            (Name(k, role(record.trained(k))), s)
            for k, s in record.scorers().items()
            if "values" in s
        ]
        rows += [
            (Name(group_title(record, k), "by patient"), s["by_patient"])
            for k, s in groups.items()
            if "by_patient" in s
        ]
        yield _group_table(rows, "Site")
    titles = dict.fromkeys(
        title for score in groups.values() for title in score.get("by_column", ())
    )
    for title in titles:
        rows = [
            (Name(value, role(seen)), own)
            for seen, score in groups.items()
            for value, own in score.get("by_column", {}).get(title, {}).items()
        ]
        yield _group_table(rows, title)
    if titles:
        yield note(
            "A site reports a value only if enough of its test patients have it, so the rows may "
            "add up to fewer than all test images. Groups differ in their mix of cases too. "
            "“fedwild report --csv” gives each class's figures in each group."
        )


def _group_table(groups: Sequence[tuple[Name, Mapping[str, object]]], heading: str) -> Table:
    rows = [(name, _group_cells(dict(group))) for name, group in groups]
    fullest_first = sorted((cells for _, cells in rows), key=len, reverse=True)
    titles = list(dict.fromkeys(title for cells in fullest_first for title in cells))
    return Table(
        [heading, *titles], [(name, *(cells.get(k, "n/a") for k in titles)) for name, cells in rows]
    )


def _group_cells(group: Notes) -> dict[str, Cell]:
    cells: dict[str, Cell] = {"Count": f"{group['n']:,}"}
    if figure := group_figure(group):
        name, estimate = figure
        cells[metric_named(name).title] = _cell(name, estimate.value, estimate.interval)
    for name in ("balanced_accuracy", "auprc", "rmse", "bias", "r2"):
        if name in group["metrics"]:
            cells[metric_named(name).title] = metric_named(name).text(group["metrics"][name])
    if "values" in group:
        cells["Coverage"] = _cell(
            "coverage", group["metrics"]["coverage"], group["intervals"].get("coverage")
        )
    for name in ("sensitivity", "specificity") if "decision" in group else ():
        point = group["decision"]
        cells[f"{name.capitalize()} at the threshold"] = _cell(
            name, point[name], point["intervals"].get(name)
        )
    return cells
