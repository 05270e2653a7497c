"""The audit on a terminal, and as one page that needs no network."""

from datetime import UTC, datetime
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from fedwild.text import printable
from fedwild_cli.audit.findings import Findings
from fedwild_cli.audit.wording import Section, describe


def show(findings: Findings) -> None:
    """Print the audit to standard output."""
    console = Console()
    console.width = min(console.width, 100)
    verdict, *details = describe(findings)
    _show_section(console, verdict, "bold red" if findings.problems else "bold green")
    for section in details:
        console.print()
        _show_section(console, section, "bold underline")


def page(findings: Findings) -> str:
    """Return the audit as an HTML document."""
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(str(value)),
        trim_blocks=True,
    )
    template = files(__package__).joinpath("page.html.jinja").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        site=findings.site,
        intact=not findings.problems,
        sections=describe(findings),
        made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    )


def _show_section(console: Console, section: Section, title_style: str) -> None:
    console.print(Text(section.title, style=title_style))
    for paragraph in section.paragraphs:
        console.print(Text(printable(paragraph)))
    if section.table:
        console.print(_table(*section.table))
    if section.code:
        console.print(Text(section.code), soft_wrap=True)


def _table(header: list[str], *rows: list[str]) -> Table:
    columns = (Column(name, overflow="fold") for name in header)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
