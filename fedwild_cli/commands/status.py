"""`fedwild status`"""

import json
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from fedwild_cli.commands.queue import SuperLinkName

REFRESH_SECONDS = 2


def status(
    path: Annotated[
        Path | None,
        typer.Argument(help="A kit, or a run's folder. Default: this kit, or else the deployment."),
    ] = None,
    superlink: SuperLinkName = "deployment",
    once: Annotated[bool, typer.Option("--once", help="Do not keep it up to date.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, once.")] = False,
) -> None:
    """Show what each site is doing, and the time left. On a terminal it goes on until Ctrl-C."""
    from rich.live import Live
    from rich.text import Text

    from fedwild_cli.status import status_lines, status_of

    path = path or (Path() if Path("start.sh").exists() else None)
    now = status_of(path, superlink)
    if as_json or once or not sys.stdout.isatty():
        print(json.dumps(now, indent=2) if as_json else "\n".join(status_lines(now)))
        return
    with Live(auto_refresh=False) as screen:
        while True:
            screen.update(Text("\n".join(status_lines(now))), refresh=True)
            if now["status"] not in (None, "running") and "queued" not in now:
                return
            time.sleep(REFRESH_SECONDS)
            now = status_of(path, superlink)
