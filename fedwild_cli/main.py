"""The `fedwild` command's entry point."""

import os
import sys

import typer

from fedwild.errors import FedWildError, InputError
from fedwild.text import printable
from fedwild_cli.commands import audit, catalog, evaluate, inspect, predict, run

app = typer.Typer(
    help="Federated computer vision that holds up at sites it has never seen.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(run.run)
app.command()(inspect.inspect)
app.command()(predict.predict)
app.command()(evaluate.evaluate)
app.command()(audit.audit)
app.command("list")(catalog.list_parts)


def main() -> None:
    """Run a command. Exit with 2 for wrong input, and with 1 for any other failure."""
    os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
    try:
        app()
    except FedWildError as error:
        print("Error: " + "\n  ".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
