"""`fedwild audit`: what left a site, and whether its records can be believed."""

import json
import re
from pathlib import Path
from typing import Annotated

import typer

from fedwild.errors import InputError
from fedwild.storage import write_atomically


def audit(
    state_dir: Annotated[Path, typer.Argument(help="A site's state folder. It is only read.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a page that opens offline.")
    ] = None,
    expect: Annotated[
        str | None,
        typer.Option(metavar="HASH", help="The hash noted at an earlier audit, to check against."),
    ] = None,
) -> None:
    """Show and verify what left a site. Exits with 1 if its records are not intact."""
    from fedwild_cli.audit import rendering
    from fedwild_cli.audit.findings import examine

    try:
        findings = examine(state_dir, None if expect is None else _checked_hash(expect))
    except OSError as error:
        raise InputError(
            f"Cannot read '{error.filename}': {error.strerror}. Audit as a user who can read it."
        ) from None
    if html is not None:
        _write_page(html, rendering.page(findings), state_dir)
    if as_json:
        typer.echo(json.dumps(findings.as_json(), indent=2))
    else:
        rendering.show(findings)
    if findings.problems:
        raise typer.Exit(1)


def _checked_hash(noted: str) -> str:
    noted = noted.strip().lower()
    if not re.fullmatch("[0-9a-f]{64}", noted):
        raise InputError("--expect takes the 64 letters and digits that end an earlier audit.")
    return noted


def _write_page(path: Path, page: str, state_dir: Path) -> None:
    if path.resolve().is_relative_to(state_dir.resolve()):
        raise InputError(f"An audit leaves '{state_dir}' untouched. Give --html a file outside it.")
    try:
        if path.exists() and b"<title>Privacy audit of" not in path.read_bytes():
            raise InputError(f"'{path}' exists and is not an audit page. Give --html a new name.")
        write_atomically(path, page.encode())
    except OSError as error:
        raise InputError(
            f"Cannot write '{path}': {error.strerror}. Give --html a file in a writable folder."
        ) from None
    typer.echo(f"Wrote {path}", err=True)
