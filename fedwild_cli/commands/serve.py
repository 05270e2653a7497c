"""`fedwild serve`"""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

CONTEXT = {"allow_interspersed_args": False}


def serve(
    command: Annotated[
        list[str], typer.Argument(help="A flower-superlink or flower-supernode command.")
    ],
    registry: Annotated[
        Path, typer.Option(metavar="FILE", help="The server's list of the sites' keys.")
    ] = Path("sites.json"),
) -> None:
    """Run a deployment's server or one of its sites. Every kit has the whole command."""
    from fedwild_cli.launch.flower_run import flower_environment
    from fedwild_cli.serving.flower_command import FlowerCommand, load_kit_variables

    flower = FlowerCommand.parse(command)
    load_kit_variables()
    os.environ.update(flower_environment(os.environ))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if flower.is_server:
        from fedwild_cli.serving.server_service import serve_server

        serve_server(flower, registry)
    else:
        from fedwild_cli.serving.site_service import serve_site

        serve_site(flower)
