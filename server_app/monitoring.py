"""Asks a finished run's sites whether their new data has drifted."""

import json
import uuid
from typing import Any

from fedwild.config.schema import Config
from fedwild.errors import FedWildError, InputError
from fedwild.messages.wire import Payload
from fedwild.methods.drift import DriftOptions
from fedwild.runs.folder import RunFolder
from fedwild.runs.trained_model import TrainedModel
from fedwild.text import counted
from server_app.checkpoint import Checkpoint
from server_app.reporting import Reporter
from strategies.methods.drift import alarms_query
from strategies.sites.exchange import SiteRegistry
from strategies.sites.federation import SiteFederation
from strategies.sites.link import Link, Messenger
from strategies.sites.presence import DeployedPresence, Presence, SimulatedPresence
from strategies.sites.simulation import check_data, with_site_state

SiteAlarms = dict[str, dict[str, Any] | None]
"""Each training site's alarms and windows, or None if it gave none."""


def report_alarms(folder: RunFolder, link: Link, reporter: Reporter) -> None:
    """Put the sites' alarms in the log, as one result in JSON."""
    reporter.finish(
        [json.dumps(ask_for_alarms(folder, link, reporter))], "The sites have answered."
    )


def ask_for_alarms(folder: RunFolder, link: Link, reporter: Reporter) -> SiteAlarms:
    """Have each site test what is new to it. Raise if no site says what it found."""
    trained, config = TrainedModel.load(folder), folder.config()
    require_labels(config)
    _require_references(folder, config, link)
    registry = Checkpoint.load(folder.checkpoint_file).registry
    members = registry.training()
    federation = _connect(_for_checking(config), folder, registry, link, reporter)
    reporter.progress(f"Asking {counted(len(members), 'site')} about new images.")
    federation.wait_for_sites(len(members))
    capable = [site for site in members if config.holds_full_model(site.level)]
    replies = federation.each(alarms_query(trained.weights), capable)
    alarms = {site.name: _alarms_in(replies.get(site.name, {})) for site in members}
    for name in replies:
        if alarms[name] is None:
            reporter.warn(f"{name}: its policy does not let drift_alarms leave.")
    if not any(alarms.values()):
        raise FedWildError("No site said whether its data has drifted. Mend the cause above.")
    return alarms


def require_labels(config: Config) -> None:
    """Raise InputError for a task whose drift cannot be tested."""
    if DriftOptions().unmet_by(config.task_options):
        raise InputError(
            f"The tests for drift need one class for each example, or boxes or a mask, and "
            f"task={config.task} gives none. Follow the share of `is_ood` in `fedwild predict`, or "
            "the metrics of `fedwild evaluate` on newly annotated data."
        )


def _require_references(folder: RunFolder, config: Config, link: Link) -> None:
    if "drift" not in config.methods:
        raise InputError(
            f"The sites of {folder.path} kept no reference for drift. To check one folder, give "
            "it: `fedwild monitor RUN DATA`. To ask the sites, train with methods=[drift]. While "
            "their data is unchanged, `fedwild run --from RUN rounds=0 methods=[drift]` will do."
        )
    if not folder.checkpoint_file.exists():
        raise InputError(
            f"{folder.path} has no {folder.checkpoint_file.name}, which lists its sites. Give the "
            "folder that `fedwild run` wrote, or add DATA to check one site's images."
        )
    if (simulated := folder.whole_summary()["simulated"]) != link.is_simulated:
        remedy = "simulated. Drop" if simulated else "deployed. Add"
        raise InputError(f"The sites of {folder.path} are {remedy} --superlink NAME.")


def _for_checking(config: Config) -> Config:
    """A cap on training images would hide some of the new ones."""
    data = config.data.model_copy(update={"max_per_site": None, "share_per_site": None})
    return config.model_copy(update={"data": data})


def _connect(
    config: Config, folder: RunFolder, registry: SiteRegistry, link: Link, reporter: Reporter
) -> SiteFederation:
    presence: Presence
    if link.is_simulated:
        check_data(config)
        messenger = Messenger(link, uuid.uuid4().hex, with_site_state(config, folder))
        presence = SimulatedPresence(messenger, [site.name for site in registry.training()])
    else:
        messenger = Messenger(link, uuid.uuid4().hex, config)
        presence = DeployedPresence(messenger)
    return SiteFederation(config, registry, messenger, presence, reporter.warn)


def _alarms_in(reply: Payload) -> dict[str, Any] | None:
    if not (alarms := reply.get("drift_alarms")):
        return None
    windows = reply.get("drift_windows")
    return {
        "input_shift": bool(alarms["input"]),
        "concept_drift": bool(alarms["concept"]),
        "windows_tested": {test: int(n) for test, n in windows.items()} if windows else None,
    }
