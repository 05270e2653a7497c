"""Plain text for terminals and logs, in which users' names stay text."""

import csv
import io
import sys
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Spell out control characters, which could steer a terminal, and what it cannot show."""
    plain = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return plain.encode(encoding, "backslashreplace").decode(encoding)


def as_cell(text: str) -> str:
    """Keep a spreadsheet from running a name in a CSV file as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return a table that a spreadsheet opens as it is, and in which names stay text."""

    def cell(value: object) -> object:
        if isinstance(value, bool):
            return str(value).lower()
        return as_cell(value) if isinstance(value, str) else value

    text = io.StringIO()
    csv.writer(text).writerows(map(cell, row) for row in [header, *rows])
    # Without the byte-order mark, Excel misreads every name that is not ASCII.
    return text.getvalue().encode("utf-8-sig")


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    """Return the lines of a table whose columns line up."""
    cells = [list(header), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def percent(share: float | None) -> str:
    """Return a share for people; 'n/a' if it is undefined."""
    return "n/a" if share is None else f"{share:.1%}"


def duration(seconds: float) -> str:
    """Return a time span in its two largest units."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def counted(count: float, one: str, many: str = "") -> str:
    """Return a count with its noun."""
    return f"{count:,.0f} {one if count == 1 else many or one + 's'}"


def print_warning(text: str) -> None:
    """Write a warning to standard error."""
    print(f"Warning: {printable(text)}", file=sys.stderr)
