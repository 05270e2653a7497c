"""How often the prediction sets held the true class, at each site and for each class."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress
from statistics import fmean

from fedwild.runs.summary import Score
from fedwild.text import counted, percent
from fedwild.trust.estimates import Estimate, pool, share_of
from server_app.report.blocks import Block, Name, Row, Rows, Share, Table, Text, note
from server_app.report.record import Record
from server_app.report.sections.classes import class_scores
from server_app.report.sections.clinical import group_title
from server_app.report.wording import REVIEW, role, with_interval


def blocks(record: Record) -> Iterator[Block]:
    """Yield coverage overall, by site and by class, lowest first, and what is not guaranteed."""
    if not record.has_labels:
        return
    sites, target = record.scorers(), record.guard.get("target_coverage")
    covered = {name: each for name in sites if (each := share_of([sites[name]], "coverage"))}
    if record.summary.get("recalibrated"):
        yield note("This copy has new thresholds. To measure them, use “fedwild evaluate”.")
        return
    if not covered:
        yield note(
            "There is nothing to show: this run calibrated no prediction sets, or the sites did "
            "not send how they did."
        )
        return
    yield Text(_in_words(record, target))
    basis = (
        "The target is an estimate, from models that were each fitted without one training domain."
        if record.summary.get("new_site")
        else "The target is guaranteed only on average, over images like those of all training "
        "sites together."
    )
    yield Text(
        f"{basis} A single site has no guarantee, least of all a new one or one whose images "
        "have shifted. Such a site should run “fedwild recalibrate” on its own labelled images.",
        "caution",
    )
    yield _table(record, covered, target)
    if target:
        yield note(
            "The tick marks the target, and “short” a site whose whole interval lies below it. "
            "Chance alone marks about one site in 40. Larger sets cover more, and say less. A set "
            "is empty when no class is likely enough, so the mean size can be under 1."
        )
    if tables := [table for seen in (False, True) if (table := _by_class(record, seen, target))]:
        yield Row(tables)
        yield note(
            "A class with enough calibration images has its own threshold, and the target holds "
            "for it in the same sense. The classes marked “shared threshold” have no guarantee "
            "singly."
        )


def class_coverage(scores: Sequence[Score]) -> dict[str, Estimate]:
    """Return the coverage of each class that was given sets, over several domains or sites."""
    shares = defaultdict(list)
    for score in scores:
        for label, row in score.get("by_class", {}).items():
            shares[label].append((row.get("coverage"), row.get("sets", 0)))
    return {label: share for label, each in shares.items() if (share := pool(each))}


def _by_class(record: Record, seen: bool, target: float | None) -> Table | None:
    covered = class_coverage(class_scores(record, seen))
    rows: Rows = []
    is_own = record.guard.get("calibrated_by_class", [])
    own = set(compress(record.summary["classes"], is_own))
    for label, share in sorted(covered.items(), key=lambda each: each[1].value):
        about = counted(share.n, "image") + ", shared threshold" * (label not in own)
        mark = "▼ short" if target and share.high < target else ""
        rows.append((Name(label, about), Share(share, not seen, target, mark)))
    return Table(["Class", "Coverage"], rows, group_title(record, seen), shown=10) if rows else None


def _in_words(record: Record, target: float | None) -> str:
    text = "For each image the model gives a set of classes that should hold the true one"
    text += f" {100 * target:g}% of the time." if target else "."
    for seen, kind in ((True, "training"), (False, "unseen")):
        sites = [site for name, site in record.scorers().items() if record.trained(name) == seen]
        counting = [site for site in sites if share_of([site], "coverage")]
        if covered := share_of(counting, "coverage"):
            some = f"{len(counting)} of " * (len(counting) < len(sites))
            where = f"{some}the {len(sites)} {kind} sites" if sites[1:] else f"the {kind} site"
            text += f" At {where} it did so for {with_interval(covered)}{_sizes(counting)}."
    return text


def _sizes(sites: Sequence[Score]) -> str:
    known = [site for site in sites if site["metrics"].get("set_size") is not None]
    if not known:
        return ""
    size = fmean(
        [site["metrics"]["set_size"] or 0 for site in known], [site["n"] for site in known]
    )
    return f", with {size:.1f} classes in a set on average"


def _table(record: Record, covered: dict[str, Estimate], target: float | None) -> Table:
    sites, rows = record.scorers(), []
    for name in sorted(covered, key=lambda name: (record.trained(name), covered[name].value)):
        site, share = sites[name], covered[name]
        is_short = target and share.high < target
        size = site["metrics"].get("set_size")
        rows.append(
            (
                Name(name, f"{role(record.trained(name))}, {counted(share.n, 'image')}"),
                Share(share, not record.trained(name), target, "▼ short" if is_short else ""),
                "n/a" if size is None else f"{size:.2f}",
                percent(site["metrics"].get("needs_review")),
            )
        )
    return Table(["Site", "Coverage", "Mean set size", REVIEW], rows)
