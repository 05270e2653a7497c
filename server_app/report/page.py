"""Puts sections together into a page."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePath

from jinja2 import DictLoader, Environment, StrictUndefined, Template
from markupsafe import Markup

from fedwild import __version__
from fedwild.levels import FULL_LEVEL
from fedwild.text import counted, percent
from server_app.report import wording
from server_app.report.blocks import Gallery, Section, Text
from server_app.report.plot import OTHERS
from server_app.report.record import Record
from server_app.report.sections import SECTIONS
from server_app.report.template import STYLESHEET, TEMPLATES

REPORT, COMPARISON = "FedWild report", "FedWild comparison"


def run_page(record: Record, warn: Callable[[str], None]) -> str:
    """Return a run's page. A section that cannot be drawn says so, and the rest stand.

    One that has no blocks does not apply to the run's task, and is left out.
    """
    sections = []
    for anchor, title, build in SECTIONS:
        try:
            blocks = list(build(record))
        except Exception as error:
            fault = f"could not be drawn ({type(error).__name__}: {error})."
            warn(f"The report's section '{title}' {fault}")
            blocks = [Text(f"This section {fault}", "caution")]
        if blocks:
            sections.append(Section(anchor, title, blocks))
    notice = ["Contains real images"] if _holds_images(sections) else []
    return render(REPORT, record.name, [*_facts(record), *notice], sections)


def render(kind: str, title: str, facts: Sequence[str], sections: Sequence[Section]) -> str:
    """Return the page. Every text is escaped here, and nowhere else."""
    return _template().render(
        kind=kind,
        title=title,
        facts=facts,
        sections=sections,
        holds_images=_holds_images(sections),
        version=__version__,
        switches=itertools.count(),
    )


def is_page_of(kind: str, path: Path) -> bool:
    """Say whether a file is a page of that kind, which can always be made again."""
    with suppress(OSError), path.open("rb") as file:
        return f'<meta name="generator" content="{kind}">'.encode() in file.read(1000)
    return False


def _holds_images(sections: Sequence[Section]) -> bool:
    return any(isinstance(block, Gallery) for section in sections for block in section.blocks)


def _facts(record: Record) -> list[str]:
    summary, nouns = record.summary, record.task_options.class_nouns
    facts = [
        *([] if record.task == "classification" else [f"Task {record.task}"]),
        counted(len(summary["sites"]), "training site"),
        *([counted(len(summary["classes"]), *nouns)] if summary["classes"] else []),
        *([counted(summary["rounds"], "round")] if summary["rounds"] else []),
    ]
    data = record.settings.get("data.path") or "the demo"
    facts.append(f"Simulated on {data}" if summary["simulated"] else "Deployed")
    if summary["members"] != 1:
        facts.append(f"Ensemble of {summary['members']}")
    if summary["level"] != FULL_LEVEL:
        facts.append(f"Narrowed to device level {summary['level']}")
    if parent := summary["parent"]:
        facts.append(f"Started from {PurePath(parent['path']).name}")
    return [*facts, summary["finished"][:10]]


@cache
def _template() -> Template:
    environment = Environment(
        loader=DictLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: wording.visible(value) if type(value) is str else value,
    )
    environment.filters |= {"percent": percent, "kind": lambda block: type(block).__name__}
    environment.globals |= {"stylesheet": Markup(STYLESHEET), "OTHERS": OTHERS, "next": next}
    return environment.get_template("page")
