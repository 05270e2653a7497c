"""What the run took, in all and at each device level."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import fmean

from fedwild.documents import Notes
from fedwild.levels import FULL_LEVEL
from fedwild.runs.summary import TrainingSite
from fedwild.text import counted
from server_app.report.blocks import Bar, Block, Cell, Name, Row, Table, Tile, note
from server_app.report.record import Record
from server_app.report.wording import memory, seconds, size

SERVER = "in the server's process"


def blocks(record: Record) -> Iterator[Block]:
    """Yield the totals, and the table by level."""
    yield Row(_tiles(record.summary["usage"]))
    yield _level_table(record)
    text = (
        "A higher level is a weaker device, which trains a narrower model. Traffic is a site's "
        "mean over the whole run, with all that it takes to fit detectors and score the model."
    )
    if record.summary["simulated"]:
        text += (
            " This was a simulation: the sites shared one machine and its processes, so the "
            "server's figures may include theirs, and memory is not known by level."
        )
    yield note(text)


def _tiles(usage: Notes) -> list[Tile]:
    traffic = [f"{size(usage['bytes_up'])} from sites", f"{size(usage['bytes_down'])} to sites"]
    at_sites = usage["site_cpu_seconds"]
    return [
        Tile("Wall time", seconds(usage["seconds"])),
        Tile(
            "CPU time",
            seconds(usage["cpu_seconds"]),
            [SERVER, f"{seconds(at_sites)} training at sites" if at_sites else ""],
        ),
        Tile("Traffic", size(usage["bytes_up"] + usage["bytes_down"]), traffic),
        Tile("Peak memory", memory(usage["peak_memory_mb"]), [SERVER]),
    ]


def _level_table(record: Record) -> Table:
    levels = defaultdict(list)
    for site in record.summary["sites"].values():
        levels[site["level"]].append(site)
    groups = [levels[level] for level in sorted(levels)]
    columns: dict[str, tuple[list[float], Callable[[float | None], str]]] = {
        "Parameters": ([sites[0]["parameters"] for sites in groups], "{:,}".format),
        "Sent": ([fmean(site["bytes_up"] for site in sites) for sites in groups], size),
        "Received": ([fmean(site["bytes_down"] for site in sites) for sites in groups], size),
        "CPU a round, for 1,000 images": ([_cpu_seconds(sites) for sites in groups], seconds),
        "Peak memory": ([_peak_memory(record, sites) for sites in groups], memory),
    }
    shown = {title: column for title, column in columns.items() if any(column[0])}
    rows: list[list[Cell]] = [[_level_name(sites)] for sites in groups]
    for values, wording in shown.values():
        for row, value in zip(rows, values, strict=True):
            row.append(Bar(wording(value or None), value / max(values)))
    return Table(["Device level", *shown], rows)


def _level_name(sites: list[TrainingSite]) -> Name:
    level, count = sites[0]["level"], counted(len(sites), "site")
    return Name(f"Level {level}", f"{count}, not pruned" if level == FULL_LEVEL else count)


def _cpu_seconds(sites: list[TrainingSite]) -> float:
    timed = [site for site in sites if site["cpu_seconds"]]
    images = sum(site["train_images"] * site["rounds_joined"] for site in timed)
    return 1000 * sum(site["cpu_seconds"] or 0 for site in timed) / images if images else 0


def _peak_memory(record: Record, sites: list[TrainingSite]) -> float:
    if record.summary["simulated"]:
        return 0
    return float(max(site["peak_memory_mb"] or 0 for site in sites))
