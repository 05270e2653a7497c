"""A run from start to finish: its folder, its sites, its workflow and its results."""

import time
import uuid
from contextlib import suppress
from dataclasses import replace

from fedwild.config.schema import Config, Trait
from fedwild.data.findings import without_names
from fedwild.documents import Notes
from fedwild.errors import FedWildError, InputError
from fedwild.machine import prepare_device, reuse_freed_memory
from fedwild.messages.channels import SAMPLES
from fedwild.planning.encoder import with_encoder
from fedwild.runs.folder import RunFolder
from fedwild.runs.trained_model import TrainedModel
from fedwild.text import duration
from server_app.checkpoint import Checkpoint
from server_app.evaluation import evaluate_at_sites, flag_foreign_inputs
from server_app.parent import Parent
from strategies.sites.registry import SiteRegistry
from server_app.report import write_report
from server_app.reporting import Reporter
from server_app.rounds import Rounds
from server_app.samples import keep_samples
from server_app.summary import result_lines, summarise
from server_app.tracking import Tracking, require_trackers
from strategies.sites.federation import SiteFederation
from strategies.sites.link import Link
from strategies.sites.messenger import Messenger
from strategies.sites.presence import DeployedPresence, SimulatedPresence
from strategies.sites.registry import Meter
from strategies.sites.simulation import check_data, require_affordable, settle, with_site_state


def execute(
    config: Config, folder: RunFolder, link: Link, reporter: Reporter, *, resume: bool
) -> None:
    """Train the config's federation into the folder, or go on with the run that is there."""
    started = time.monotonic()
    require_trackers(config.trackers)
    config = with_encoder(config)
    config = settle(config, folder) if link.is_simulated else config
    folder.require_fit_for(config, resume=resume)
    with folder.locked():
        folder.require_fit_for(config, resume=resume)
        if resume and folder.summary()["status"] == "completed":
            reporter.finish(result_lines(folder.summary()), f"{folder.path} was already finished.")
            return
        run = folder.summary()["run"] if resume else uuid.uuid4().hex
        if not resume:
            folder.checkpoint_file.unlink(missing_ok=True)
        try:
            _train(run, config, folder, link, reporter)
        except OSError as error:
            failure = FedWildError(
                f"Cannot write the run to {folder.path}: {error.strerror or error}. Finished "
                "rounds are kept: mend the cause, then use --resume."
            )
            _mark_failed(folder, run, failure)
            raise failure from error
        except Exception as error:
            _mark_failed(folder, run, error)
            raise
    closing = f"Finished in {duration(time.monotonic() - started)}. The run is in {folder.path}"
    reporter.finish(result_lines(folder.summary()), closing)


def _train(run: str, config: Config, folder: RunFolder, link: Link, reporter: Reporter) -> None:
    prepare_device("cpu", config.threads)
    reuse_freed_memory()
    require_affordable(config, simulated=link.is_simulated)
    checkpoint, parent = _starting_point(config, folder, link)
    checkpoint.warnings = reporter.warnings = [*checkpoint.warnings, *reporter.warnings]
    meter = Meter(checkpoint.registry, earlier=folder.metrics())
    federation = _connect(run, config, folder, link, reporter, checkpoint, parent)
    if federation.server.are_given and not checkpoint.registry.classes:
        checkpoint.registry.classes[:] = federation.server.data.classes
    folder.write_summary(run, "running")
    folder.write_config(config)
    if parent:
        reporter.progress(f"Starting from the model in {config.start_from}.")
        for warning in parent.warnings():
            reporter.warn(warning)
        parent.hand_down_site_state(folder.sites_folder)
    members = {
        prefix: federation.speaking(member, Messenger(link, run, with_site_state(member, folder)))
        for method in config.methods.values()
        for prefix, member in method.members(config).items()
    }
    with Tracking(run, config, folder, reporter.warn) as tracking:
        rounds = Rounds(federation, members, checkpoint, folder, reporter)
        release = rounds.run(on_round=tracking.round)
        trained = TrainedModel(config, checkpoint.registry.classes, release.weights, release.guard)
        trained.save(folder)
        for name, weights in release.others.items():
            other = replace(trained, weights=weights, guard={})
            other.save_alone(RunFolder(folder.models_folder / name), run)
        reporter.progress("Scoring the model at every site.")
        scores, sent = evaluate_at_sites(federation, rounds.aggregation, release)
        findings = release.findings | scores
        if SAMPLES in config.channels():
            findings[SAMPLES] = keep_samples(federation, sent, scores["domains"], folder)
        if link.is_simulated:
            findings |= flag_foreign_inputs(trained)
        findings |= _origin(federation, checkpoint, len(members)) | {"usage": meter.read()}
        summary = summarise(federation, folder.metrics(), findings, reporter.warnings)
        tracking.result(summary)
    write_report(folder, summary, reporter.warn)
    folder.write_summary(run, "completed", **summary)


def _starting_point(
    config: Config, folder: RunFolder, link: Link
) -> tuple[Checkpoint, Parent | None]:
    """Return the checkpoint to go on from. A parent is needed only until there is one on disk."""
    if folder.checkpoint_file.exists():
        return Checkpoint.load(folder.checkpoint_file), None
    if config.start_from is None:
        if not config.rounds:
            raise InputError("rounds=0 would leave the model untrained. Add --from RUN, or rounds.")
        return Checkpoint(registry=SiteRegistry(classes=list(config.classes or ()))), None
    parent = Parent(config.start_from, config, simulated=link.is_simulated)
    registry = SiteRegistry(classes=parent.starting_classes(), inherited=list(parent.classes))
    return Checkpoint(weights=parent.weights(), registry=registry, parent=parent.record), parent


def _origin(federation: SiteFederation, checkpoint: Checkpoint, members: int) -> Notes:
    return {
        "level": federation.config.model.level,
        "members": members or 1,
        "parent": checkpoint.parent,
    }


def _connect(
    run: str,
    config: Config,
    folder: RunFolder,
    link: Link,
    reporter: Reporter,
    checkpoint: Checkpoint,
    parent: Parent | None,
) -> SiteFederation:
    registry = checkpoint.registry
    if not link.is_simulated:
        if config.data.pool:
            raise InputError("Only a simulation can pool data. Drop data.pool and `pooled`.")
        if config.providers(Trait.NOISES_STATISTICS) and not registry.classes:
            raise InputError("No DP covers sites' class names. Give the list: classes=[a,b].")
        messenger = Messenger(link, run, config)
        return SiteFederation(
            config, registry, messenger, DeployedPresence(messenger), reporter.warn
        )
    data = check_data(config)
    if checkpoint.data_stamp not in ("", data.stamp):
        raise InputError("The data has changed since this run began. Restore it, or start anew.")
    checkpoint.data_stamp = data.stamp
    if parent:
        parent.require_known(data.classes)
    for warning in data.warnings:
        reporter.warn(warning, kept_as=without_names(warning))
    if config.providers(Trait.NOISES_STATISTICS):
        # A deployment's operator would give this list.
        registry.classes = registry.classes or data.classes
    messenger = Messenger(link, run, with_site_state(config, folder))
    return SiteFederation(
        config, registry, messenger, SimulatedPresence(messenger, data.sites), reporter.warn
    )


def _mark_failed(folder: RunFolder, run: str, error: Exception) -> None:
    if folder.summary_file.exists():
        with suppress(OSError):
            folder.write_summary(run, "failed", error=str(error))
