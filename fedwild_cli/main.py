"""The `fedwild` command's entry point.

Every command exits with 0 on success, 2 for wrong input or config, and 1 for any other failure.
Results go to standard output, and progress and warnings to standard error. Nothing overwrites a
finished run.

An option that takes a list of names accepts commas, and may be repeated. A name with a comma goes
in double quotes, as in CSV. An empty value, such as `data.holdout=` or `--out ''`, is refused,
because it usually comes from a shell variable that is not set. To unset a key, write
`data.holdout=null`.
"""

import os
import re
import sys
from contextlib import suppress
from itertools import pairwise
from typing import Annotated

import typer
import typer.core

from fedwild import __version__
from fedwild.environment import flower_variables
from fedwild.errors import OUT_OF_MEMORY, FedWildError, InputError, is_disk_full, is_out_of_memory
from fedwild.progress import heard_by, printer
from fedwild.text import printable
from fedwild_cli.commands import (
    audit,
    cache,
    catalog,
    causal,
    doctor,
    evaluate,
    export,
    holdout,
    inspect,
    monitor,
    predict,
    provision,
    queue,
    recalibrate,
    report,
    run,
    serve,
    status,
    tune,
)

# Typer 0.20 otherwise escapes "[default: ...]" for Rich, even in help that Rich does not print.
typer.core.HAS_RICH = False

app = typer.Typer(
    help="Federated computer vision that holds up at sites it has never seen.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(run.run)
app.command()(run.plan)
app.command()(inspect.inspect)
app.command()(predict.predict)
app.command()(evaluate.evaluate)
app.command()(holdout.holdout)
app.command()(tune.tune)
app.command()(report.report)
app.command()(recalibrate.adapt)
app.command()(recalibrate.recalibrate)
app.command()(monitor.monitor)
app.command()(export.export)
app.command()(causal.causal)
app.command()(audit.audit)
app.command()(cache.cache)
app.command()(cache.download)
app.command("list")(catalog.list_parts)
app.command()(provision.provision)
app.command()(provision.keygen)
app.command()(provision.peers)
app.command(context_settings=serve.CONTEXT)(serve.serve)
app.command()(doctor.doctor)
app.command()(status.status)
app.command()(queue.runs)
app.command()(queue.stop)
for command in app.registered_commands:
    # The list of commands would otherwise cut each description at the end of its first line.
    command.short_help = str(command.callback.__doc__).partition("\n")[0]


def _print_version(asked: bool) -> None:
    if asked:
        from fedwild_cli.launch.app_folder import installed_app

        print(f"fedwild {__version__}\napp {installed_app().hash}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_print_version,
            help="Print the version, and the hash of the code, which sites compare with their own.",
        ),
    ] = False,
) -> None:
    """Holds the options that come before a command."""


def _refuse_empty(words: list[str]) -> None:
    """An empty path would mean the working folder, and an empty name the default."""
    for before, word in pairwise(words):
        if not word.strip() or re.fullmatch(r"--[\w-]+=\s*", word):
            raise InputError(
                f"The value after '{word.strip() or before}' is empty, perhaps from a shell "
                "variable that is not set. Give a value, or leave it out."
            )


def _run_command() -> None:
    """Any command can meet the machine's limits, at any line."""
    try:
        try:
            with heard_by(printer()):
                app()
        finally:
            sys.stdout.flush()
    except Exception as error:
        if is_out_of_memory(error):
            raise FedWildError(OUT_OF_MEMORY) from None
        if not (is_disk_full(error) or isinstance(error, BrokenPipeError)):
            raise
        with suppress(OSError):
            sys.stdout.close()  # Python would try to write the rest as it exits.
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        where = getattr(error, "filename", None) or "the output"
        raise FedWildError(
            f"Cannot write {where}: the disk is full. Free some space, or write to another disk."
        ) from None


def main() -> None:
    """Run a command. Exit with 2 for wrong input, and with 1 for any other failure."""
    os.environ.update(flower_variables())
    # Python would otherwise start a worker process with modules from the working folder.
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        _refuse_empty(sys.argv)
        _run_command()
    except FedWildError as error:
        print("Error: " + "\n  ".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
