"""How FedMTL divided the targets among encoders, and the affinities that it went by."""

from collections.abc import Iterator, Sequence

from server_app.report.blocks import Block, Bullets, Text, note
from server_app.report.heatmap import Heatmap
from server_app.report.record import Record
from server_app.report.wording import counted, listed


def blocks(record: Record) -> Iterator[Block]:
    """Yield the groups, and the matrix with each group's targets next to one another."""
    if not (found := record.summary.get("fedmtl")):
        return
    groups = found["groups"]
    yield Text(f"FedMTL left the targets in {counted(len(groups), 'group')}, each with an encoder.")
    yield Bullets([listed(group, most=len(group)) for group in groups])
    if found["affinity"] is None:
        yield note("This run did not measure affinity, so the groups are those that it began with.")
        return
    names = [name for group in groups for name in group]
    order = [found["targets"].index(name) for name in names]
    yield _heatmap(names, [[100 * found["affinity"][a][b] for b in order] for a in order])
    yield note(
        "A cell is the percentage of the column's loss that one step on the row's target removed, "
        "on the shared encoder just before the split. Below 0, the step did harm. A target's "
        "effect on itself plays no part in the grouping, and is left out."
    )


def _heatmap(names: Sequence[str], gains: Sequence[Sequence[float]]) -> Heatmap:
    cells = [[None if i == j else x for j, x in enumerate(row)] for i, row in enumerate(gains)]
    known = [gain for row in cells for gain in row if gain is not None]
    low, high = min(known), max(known)
    span, digits = high - low or 1, 1 if max(-low, high) >= 10 else 2
    return Heatmap(
        "Affinity between targets",
        names,
        [[0 if gain is None else (gain - low) / span for gain in row] for row in cells],
        [["" if gain is None else f"{gain:.{digits}f}" for gain in row] for row in cells],
        (f"{low:.{digits}f}%", f"{high:.{digits}f}%"),
    )
