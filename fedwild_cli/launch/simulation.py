"""Simulates a federation on this machine.

The default `engine=inprocess` reaches its worker processes through pipes, and listens on no port.
It starts them once the sites have worked for five seconds: one for every `threads` cores and 3 GB
of free memory, and none with a GPU. `workers=N` sets their number. With `workers=1` the sites take
turns in one process, which suits debuggers and runs side by side.

`engine=flower` starts a private SuperLink and Ray on loopback, with a worker for every `threads`
cores, which takes 15 to 30 seconds. Telemetry and Ray's cloud probes are off. Ray asks for a token
that only the run knows, but the SuperLink's Control API checks nobody. Every process that the
command starts ends with it, even if it is killed.

`ray_address=HOST:PORT` implies `engine=flower`, and uses up to 64 workers of that cluster, which is
as open as it was started. Every machine must run Ray as you, and see FedWild, the data and the
run's parent folder at the same paths. Workers each reserve an even share of the GPUs, which Ray
does not enforce. This is tested with two Ray nodes on one machine.
"""

import json
import sys
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from fedwild.config.schema import Config
from fedwild.planning.compose import with_encoder
from fedwild.planning.draft import Plan
from fedwild.preloading import preload
from fedwild.runs.folder import RunFolder
from fedwild.text import print_warning
from fedwild_cli.launch.capacity import core_shares, usable_gpus, worker_count
from fedwild_cli.launch.display import Display
from fedwild_cli.launch.flower_run import submit
from fedwild_cli.launch.private_superlink import MOST_NODES, Cluster, private_superlink
from server_app.reporting import Event, Reporter
from strategies.sites.simulation import check_data, settle


def simulate_into(out: Path | None, config: Config, *, resume: bool) -> RunFolder:
    """Run the config, and return the run's folder, which is a new one if none is named."""
    folder = RunFolder(out) if out else RunFolder.named_by_time(config.recipe)
    for copy in (
        each for each in map(Path, config.plugins) if each.parent == folder.plugins_folder
    ):
        print(
            f"Going on with the run's own copy of {copy.name}. To use a changed file, add "
            "plugins=[PATH].",
            file=sys.stderr,
        )
    try:
        simulate(config, folder, resume=resume)
    finally:
        folder.note_interruption()
    return folder


def simulate(config: Config, folder: RunFolder, *, resume: bool) -> None:
    """Check everything that can be checked, then run on the config's engine."""
    config = settle(config, folder)
    folder.require_fit_for(config, resume=resume)
    sites = len(check_data(config).sites)
    with Display() as display:
        workers = min(sites, config.workers or worker_count(config))
        run_on_engine(config, folder, display.show, resume=resume, sites=sites, workers=workers)


def run_on_engine(
    config: Config,
    folder: RunFolder,
    show: Callable[[Event], None],
    *,
    resume: bool,
    sites: int | None = None,
    workers: int = 1,
) -> None:
    """Run a settled config to its end, or raise. Give the number of `sites` if it is known."""
    # Here, since Flower's processes have another working folder, and show no download's progress.
    config = with_encoder(config)
    if config.engine == "inprocess":
        run_in_process(config, folder, Reporter(show), resume=resume, workers=workers)
        return
    show(Event("progress", "Starting Flower."))
    settings = {
        "config": json.dumps(config.to_document()),
        "out": str(folder.path),
        "resume": resume,
    }
    cluster = Cluster(config.ray_address, folder.path.parent) if config.ray_address else None
    resources = _resources(config, sites or len(check_data(config).sites))
    with private_superlink(cluster) as superlink:
        submit(superlink, settings, show, ["--federation-config", resources])


def run_in_process(
    config: Config, folder: RunFolder, reporter: Reporter, *, resume: bool = False, workers: int = 1
) -> None:
    """Run the server's and the sites' own code, on the same bytes, without Flower's processes."""
    preload("client_app.handlers", "server_app.run")
    from client_app.handlers import respond_as_simulated
    from server_app.run import execute
    from strategies.sites.in_process import InProcessGrid
    from strategies.sites.link import link_over

    with InProcessGrid(respond_as_simulated, workers) as grid:
        execute(config, folder, link_over(grid), reporter, resume=resume)


def simulated_plan(config: Config) -> tuple[Plan, float | None]:
    """Return the plan that a run would make, and the seconds that it should take."""
    from client_app.handlers import respond_as_simulated
    from server_app.planning import expected_seconds, gather_statistics, plan_for
    from strategies.sites.exchange import SiteRegistry
    from strategies.sites.federation import connect
    from strategies.sites.in_process import InProcessGrid
    from strategies.sites.link import link_over

    with TemporaryDirectory() as scratch, InProcessGrid(respond_as_simulated) as grid:
        folder, registry = (
            RunFolder(Path(scratch)),
            SiteRegistry(classes=list(config.classes or ())),
        )
        asked = settle(with_encoder(config), folder)
        data = check_data(asked)
        link, run = link_over(grid), uuid.uuid4().hex
        to_sites = partial(connect, link, run, asked, folder, registry, print_warning, data)
        sites = gather_statistics(asked, to_sites, data, simulated=True)
    plan = plan_for(asked, sites)
    return plan, expected_seconds(plan, sites, simulated=True)


def _resources(config: Config, sites: int) -> str:
    """Return Flower's federation config: a worker for each share of the cores that a site takes."""
    # Nodes are as many as workers, since the server packs a round's sites into a batch for each.
    nodes = min(
        sites, config.workers or (MOST_NODES if config.ray_address else core_shares(config))
    )
    settings: dict[str, float] = {"num-supernodes": nodes}
    if config.ray_address:
        settings["client-resources-num-cpus"] = config.threads
    else:
        settings |= {"client-resources-num-cpus": 1, "init-args-num-cpus": nodes}
    if gpus := usable_gpus(config):
        # Ray hides the GPUs from a worker that has asked for none.
        workers_per_gpu = -(-min(sites, core_shares(config)) // gpus)
        settings["client-resources-num-gpus"] = max(1, 100 // workers_per_gpu) / 100
    return " ".join(f"{key}={value}" for key, value in settings.items())
