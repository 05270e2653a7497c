"""A survey as plain text."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from fedwild.data.survey import Survey, given_splits
from fedwild.text import printable

_MOST_PROBLEMS = 30
_MOST_COLUMNS = 8


def describe(survey: Survey) -> Iterator[str]:
    """Yield the report's lines."""
    total = sum(map(len, survey.domains))
    yield f"Images: {total:,}   Classes: {len(survey.classes)}   Domains: {len(survey.domains)}"
    for start in range(0, len(survey.domains), _MOST_COLUMNS):
        yield ""
        yield from _aligned(_count_table(survey, slice(start, start + _MOST_COLUMNS)))
    yield ""
    across = Counter(kind for duplicate in survey.duplicates for kind in duplicate.across)
    detail = ", ".join(f"{across[k]:,} across {k}" for k in ("splits", "domains", "classes"))
    yield f"Duplicates: {len(survey.duplicates):,}" + (f" ({detail})" if survey.duplicates else "")
    yield f"Ignored files: {len(survey.ignored):,}"
    yield f"Problems: {len(survey.problems):,}"
    for path, problem in survey.problems[:_MOST_PROBLEMS]:
        yield printable(f"  {path}: {problem}")
    if (more := len(survey.problems) - _MOST_PROBLEMS) > 0:
        yield f"  and {more:,} more; --json lists them all"


def _count_table(survey: Survey, part: slice) -> list[list[str]]:
    domains = survey.domains[part]
    counts = [survey.per_class(images) for images in domains]
    splits = [given_splits(images) for images in domains]
    rows = [["class", *(printable(images.name) for images in domains)]]
    rows += [[printable(name), *(f"{own[name]:,}" for own in counts)] for name in survey.classes]
    rows.append(["(all)", *(f"{len(images):,}" for images in domains)])
    for split in ("train", "val", "test"):
        if any(split in own for own in splits):
            rows.append([f"({split})", *(f"{own.get(split, 0):,}" for own in splits)])
    return rows


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        numbers = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
        yield "  ".join([row[0] + gaps[0], *numbers])
