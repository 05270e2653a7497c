"""Asks a run's sites for their alarms: simulated ones here, deployed ones through a SuperLink.

Without `DATA`, the run must have had `methods=[drift]`, which works for classes, point clouds,
boxes and masks, and for volumes. `drift.window` is set with it. Each training site then kept its
test split as a reference, and now tests the images that its data set has gained since. A simulated
run's sites read `data.path` again. Held-out sites, and sites that are never sent the full model,
are not asked. The command fails if no site answers.

With `--json`, `sites` gives each site's `input_shift`, `concept_drift` and `windows_tested`, or
`null` if it did not answer. `retrained` is the new run's folder, or `null`.

Only the channels `drift_alarms` and `drift_windows` leave a site. The second gives the number of
new images to within a window. Neither is covered by DP or by secure sums, so `recipe=private`
refuses the method. Error rates, p-values and latents stay at the site, which sees its own with
`fedwild monitor RUN data --state state`. It can feed in unlabelled images in the same way, and the
server's next check hears of any alarm.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedwild.planning.overrides import parse_overrides
from fedwild.runs.folder import RunFolder
from fedwild_cli.launch.display import Display
from server_app.launching import config_for, starting_from
from server_app.reporting import Reporter

if TYPE_CHECKING:
    from server_app.monitoring import SiteAlarms

FORMAT = 1


def ask_sites(run: Path, superlink: str | None) -> dict[str, Any]:
    """Return what `fedwild monitor RUN --json` prints."""
    sites = _ask_deployed(run, superlink) if superlink else _ask_simulated(RunFolder(run))
    answers = [site for site in sites.values() if site]
    kinds = {key: any(site[key] for site in answers) for key in ("input_shift", "concept_drift")}
    return {"format": FORMAT, "alarm": any(kinds.values()), **kinds, "sites": sites}


def require_retrainable(run: Path, out: Path, overrides: list[str], superlink: str | None) -> None:
    """Refuse a mistake today, and not months later at the first alarm."""
    parse_overrides(overrides)
    if not superlink:  # Otherwise both folders are the server's.
        config = config_for([starting_from(run), *overrides])
        RunFolder(out).require_fit_for(config, resume=False)


def _ask_simulated(folder: RunFolder) -> "SiteAlarms":
    """One message for each site is not worth starting Flower for, whatever the run's engine."""
    from client_app.handlers import respond_as_simulated
    from server_app.monitoring import ask_for_alarms
    from strategies.sites.in_process import InProcessGrid
    from strategies.sites.link import link_over

    link = link_over(InProcessGrid(respond_as_simulated))
    with Display() as display:
        return ask_for_alarms(folder, link, Reporter(display.show))


def _ask_deployed(run: Path, superlink: str) -> "SiteAlarms":
    from fedwild_cli.launch.control import Control
    from fedwild_cli.launch.deployment import answer_to

    return answer_to(Control(superlink), {"monitor": str(run)})
