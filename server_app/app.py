"""The ServerApp."""

import json
import shlex
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedwild.config.schema import Config
from fedwild.errors import FedWildError, InputError
from fedwild.flower_internals import is_flowers_simulation
from fedwild.plugins.loading import config_with_plugins, load_plugins, load_trusted
from fedwild.preloading import preload
from fedwild.runs.folder import RunFolder
from server_app.launching import config_for, config_to_resume
from server_app.reporting import Reporter, print_line

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run the federation that the run config describes."""
    reporter = Reporter(print_line)
    try:
        if watched := context.run_config.get("monitor"):
            from server_app.monitoring import report_alarms
            from strategies.sites.link import link_over

            report_alarms(RunFolder(Path(str(watched))), link_over(grid), reporter)
            return
        config, folder, resume = _read_run_config(context, is_flowers_simulation(grid))
        if context.run_config.get("inspect"):
            from server_app.survey import report_survey
            from strategies.sites.link import link_over

            report_survey(config, link_over(grid), reporter)
            return
        # Imported here so that a wrong config is answered before torch loads.
        preload("server_app.run")
        from server_app.run import execute
        from strategies.sites.link import link_over

        execute(config, folder, link_over(grid), reporter, resume=resume)
    except FedWildError as error:
        reporter.fail(error)
        # Raised again, or Flower would record the run as completed.
        raise type(error)(str(error)) from None


def _read_run_config(context: Context, simulated: bool) -> tuple[Config, RunFolder, bool]:
    settings = context.run_config
    folder = RunFolder(Path(str(settings["out"]))) if settings["out"] else None
    if settings["resume"] and folder is None:
        raise InputError("Resuming needs the run's folder. Set out='DIR' in the run config.")
    try:
        overrides = shlex.split(str(settings["overrides"]))
    except ValueError as error:
        raise InputError(f"Cannot split the overrides: {error}. Check their quotes.") from None
    base: Config | None
    engine: dict[str, str | None] = {"engine": "flower"}
    if settings["config"]:
        # A deployment's operator named the plug-ins on another machine.
        load = load_trusted if simulated else load_plugins
        base = config_with_plugins(json.loads(str(settings["config"])), load)
        engine["ray_address"] = base.ray_address
    else:
        base = config_to_resume(folder, overrides) if folder and settings["resume"] else None
    config = config_for(overrides, base).model_copy(update=engine)
    return config, folder or RunFolder.named_by_time(config.recipe), bool(settings["resume"])
