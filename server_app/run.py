"""A run from start to finish. `federate` is the whole of it; the rest keeps its folder."""

import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from flwr.app import ArrayRecord

from fedwild.config.schema import Config, Trait
from fedwild.data.findings import without_names
from fedwild.documents import Notes
from fedwild.errors import OUT_OF_MEMORY, FedWildError, InputError, is_out_of_memory
from fedwild.machine import prepare_device, reuse_freed_memory
from fedwild.messages.channels import SAMPLES
from fedwild.messages.wire import Channel
from fedwild.planning.compose import with_encoder
from fedwild.planning.draft import Plan
from fedwild.runs.folder import RunFolder
from fedwild.runs.summary import Summary
from fedwild.runs.trained_model import TrainedModel
from fedwild.tasks.metric_names import headline_named
from fedwild.tasks.whole_image import YesNoTask
from fedwild.text import counted, duration, percent
from server_app.checkpoint import Checkpoint
from server_app.evaluation import evaluate_at_sites, flag_foreign_inputs
from server_app.parent import Parent, inherited_into
from server_app.planning import (
    expected_seconds,
    gather_statistics,
    made_ready,
    needs_statistics,
    plan_for,
    plan_lines,
    store_plan,
    stored_plan,
    takes_fingerprints,
)
from server_app.report import write_report
from server_app.reporting import Reporter
from server_app.samples import keep_samples
from server_app.status import Status
from server_app.summary import channels_used, result_lines, summarise
from server_app.tracking import Tracking, require_trackers
from strategies.contracts import Release
from strategies.methods.early_stopping import validate
from strategies.sites.exchange import Meter, SiteRecord
from strategies.sites.federation import SiteFederation, connect
from strategies.sites.in_process import InProcessGrid
from strategies.sites.link import Link
from strategies.sites.simulation import (
    SimulatedData,
    check_data,
    settle,
)
from strategies.strategy import FedWildStrategy, as_arrays, weights_in

MOST_SITES_NAMED = 12
FEW_STEPS = 400


def federate(run: "Run", link: Link) -> None:
    """Gather statistics, plan, connect, train, release and evaluate."""
    plan = run.make_plan(link)
    federation = run.connect(link)
    with Tracking(run.id, plan.config, run.folder, run.reporter.warn) as tracking:
        strategy = FedWildStrategy.for_sites(federation, run.checkpoint.stage_states)
        first = run.first_model(strategy, plan.first) if plan.first else None
        result = strategy.start(
            link.grid,
            run.initial_arrays(strategy),
            plan.config.rounds,
            evaluate_fn=partial(run.keep_round, strategy, tracking),
        )
        run.reporter.progress(finishing_text(plan.config))
        weights = strategy.final_weights(result.arrays)
        strategy, release = better_of(first, strategy, weights)
        summary = run.evaluate(strategy, release, run.keep_model(strategy, release))
        tracking.result(summary)
    write_report(run.folder, summary, run.reporter.warn)
    run.folder.write_summary(status="completed", **summary)


def better_of(
    first: tuple[FedWildStrategy, Release] | None, strategy: FedWildStrategy, weights: Channel
) -> tuple[FedWildStrategy, Release]:
    """Release the trained weights, unless they fail to beat a first model on validation images."""
    if first is None:
        return strategy, strategy.release(weights)
    before = validate(first[0].federation, first[1].weights)
    after = validate(strategy.federation, weights)
    kept = "trained" if after.clearly_beats(before) else "first"
    strategy, release = (strategy, strategy.release(weights)) if kept == "trained" else first
    release.findings["contest"] = {"first": before.score, "trained": after.score, "kept": kept}
    return strategy, release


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
            reporter.finish(result_lines(folder.results()), f"{folder.path} was already finished.")
            return
        run = folder.summary()["run"] if resume else uuid.uuid4().hex
        if not resume:
            for left in (folder.checkpoint_file, folder.plan_file, folder.model_file):
                left.unlink(missing_ok=True)
        try:
            going = Run(run, config, folder, reporter)
            with going.status.kept_in(folder):
                federate(going, link)
        except OSError as error:
            failure = FedWildError(
                f"Cannot write the run to {folder.path}: {error.strerror or error}. Finished "
                "rounds are kept: mend the cause, then use --resume."
            )
            _mark_failed(folder, run, failure)
            raise failure from error
        except Exception as error:
            if is_out_of_memory(error):
                _mark_failed(folder, run, failure := FedWildError(OUT_OF_MEMORY))
                raise failure from error
            _mark_failed(folder, run, error)
            raise
    closing = f"Finished in {duration(time.monotonic() - started)}. The run is in {folder.path}"
    reporter.finish(result_lines(folder.results()), closing)


class Run:
    """What `federate` reads from and writes to the run's folder, and tells the user."""

    def __init__(self, id: str, config: Config, folder: RunFolder, reporter: Reporter) -> None:
        self.id, self.config, self.folder, self.reporter = id, config, folder, reporter
        self.status = Status(reporter)
        self._is_new = not folder.checkpoint_file.exists()
        self.checkpoint = Checkpoint() if self._is_new else Checkpoint.load(folder.checkpoint_file)
        kept = [*self.checkpoint.warnings, *reporter.warnings]
        self.checkpoint.warnings = reporter.warnings = kept
        if self._is_new:
            self.checkpoint.registry.classes = list(config.classes or ())

    def make_plan(self, link: Link) -> Plan:
        """Settle the config, from the sites' statistics if the recipe is a planned one."""
        asked, folder = self.config, self.folder
        prepare_device("cpu", asked.threads)
        reuse_freed_memory()
        self._meter = Meter(self.checkpoint.registry, earlier=folder.metrics())
        if folder.plan_file.exists():
            plan = stored_plan(folder, asked)
        else:
            data = check_data(asked) if link.is_simulated and needs_statistics(asked) else None
            if needs_statistics(asked):
                folder.write_summary(self.id, "running")
                self.reporter.progress("Asking the sites about their images and devices.")
            to_sites = partial(self._federation, link, asked, data)
            sites = gather_statistics(asked, to_sites, data, simulated=link.is_simulated)
            plan = made_ready(plan_for(asked, sites), sites, simulated=link.is_simulated)
            if sites and not link.is_simulated:  # From here on, a killed server can resume.
                store_plan(plan, asked, folder)
                folder.write_config(plan.config)
            seconds = expected_seconds(plan, sites, simulated=link.is_simulated)
            for line in plan_lines(plan.choices, seconds) if sites else ():
                self.reporter.progress(line)
            self.status.expect(seconds)
        self._asked, self._plan, self.config = asked, plan, plan.config
        if _only_encodes(plan.config) and isinstance(link.grid, InProcessGrid):
            link.grid.start_no_workers()
        return plan

    def _federation(self, link: Link, config: Config, data: SimulatedData | None) -> SiteFederation:
        registry, earlier = self.checkpoint.registry, self.status.federation
        federation = connect(link, self.id, config, self.folder, registry, self.reporter.warn, data)
        # Rounds need a second hello, in which each site times the planned model.
        if earlier and not (config.rounds or link.is_simulated):
            federation.keep_sites_of(earlier)
        self.status.federation = federation
        return federation

    def connect(self, link: Link) -> SiteFederation:
        """Check the data and any parent run, mark the folder as this run's, and enrol the sites."""
        config, checkpoint, reporter = self.config, self.checkpoint, self.reporter
        parent = self._parent(link.is_simulated) if self._is_new else None
        data = self._simulated_data(parent) if link.is_simulated else None
        federation = self._federation(link, config, data)
        federation.round = checkpoint.round
        self.folder.write_summary(self.id, "running")
        if self._plan.choices:
            store_plan(self._plan, self._asked, self.folder)
        self.folder.write_config(config)
        if parent:
            reporter.progress(f"Starting from the model in {config.start_from}.")
            for warning in parent.warnings():
                reporter.warn(warning)
            parent.hand_down_site_state(self.folder)
        self._enrol(federation)
        return federation

    def first_model(
        self, strategy: FedWildStrategy, config: Config
    ) -> tuple[FedWildStrategy, Release]:
        """Fit and store the model that the strategy's must beat. It is quick to fit again."""
        self.reporter.progress(finishing_text(config))
        # What describes the sites is asked of them only once.
        known = {s.name: s.state for s in strategy.aggregation.stages if s.describes_sites}
        first = FedWildStrategy.for_sites(strategy.federation.under(config), known)
        release = first.release(first.final_weights(as_arrays(first.initial_weights())))
        self.keep_model(first, release)
        self.reporter.progress("A first model is stored, and `fedwild predict` can use it.")
        return first, release

    def _enrol(self, federation: SiteFederation) -> None:
        if not federation.is_simulated:
            self.reporter.progress("Waiting for sites to join.")
        federation.gather()
        if isinstance(task := federation.task, YesNoTask):
            task.members(self.config)  # A positive that no site has is refused before any work.
        self.reporter.progress(sites_text(federation.everyone(), self.config))
        advice = too_few_steps(federation.members(), self.config)
        if advice and not (self.config.start_from or self.config.providers(Trait.SOLVES_HEAD)):
            self.reporter.warn(advice)

    def initial_arrays(self, strategy: FedWildStrategy) -> ArrayRecord:
        """Return the checkpoint's weights, or else a new model's, with any that it inherits."""
        checkpoint = self.checkpoint
        if checkpoint.line:
            checkpoint.restore_metrics(self.folder)
            self.reporter.progress(f"Resuming after round {checkpoint.round}.")
        else:
            fresh = strategy.initial_weights()
            checkpoint.weights = inherited_into(fresh, checkpoint.weights, checkpoint.registry)
            checkpoint.save(self.folder.checkpoint_file)
            if not self.config.rounds:
                self.folder.metrics_file.touch()
        self._round_meter = Meter(checkpoint.registry)
        self._began = checkpoint.round, time.monotonic()
        return as_arrays(checkpoint.weights)

    def keep_round(
        self, strategy: FedWildStrategy, tracking: Tracking, number: int, arrays: ArrayRecord
    ) -> None:
        """Checkpoint a finished round, and then say that it is finished."""
        if not number:
            return
        checkpoint, usage = self.checkpoint, self._round_meter.read()
        line = {"round": number, "seconds": usage["seconds"], "usage": usage, **strategy.notes}
        checkpoint.round, checkpoint.line, checkpoint.weights = number, line, weights_in(arrays)
        checkpoint.commit(self.folder)
        if self.config.trackers:
            tracking.round(line)
        pace = (time.monotonic() - self._began[1]) / (number - self._began[0])
        if self.config.caches_maps:  # Earlier rounds also encoded the images.
            self._began = number, time.monotonic()
        headline = strategy.federation.task.headline
        rounds = self.config.rounds
        if self.config.caches_maps and number == 1:
            pace = 0
        else:
            finishing = 2 * rounds if "refits" in self.config.methods else 1
            self.status.expect((rounds - number + finishing) * pace)
        self.reporter.progress(round_text(line, rounds, headline, pace), number, rounds)
        self._round_meter = Meter(checkpoint.registry)

    def keep_model(self, strategy: FedWildStrategy, release: Release) -> TrainedModel:
        """Store a finished model, and any others that came with it."""
        config, classes = strategy.federation.config, self.checkpoint.registry.classes
        trained = TrainedModel(config, classes, release.weights, release.guard)
        trained.save(self.folder)
        for name, weights in release.others.items():
            other = replace(trained, weights=weights, guard={})
            other.save_alone(RunFolder(self.folder.models_folder / name), self.id)
        return trained

    def evaluate(
        self, strategy: FedWildStrategy, release: Release, trained: TrainedModel
    ) -> Summary:
        """Have the sites score the model, and return the run's summary."""
        config, federation = trained.config, strategy.federation
        self.folder.write_config(config)
        self.reporter.progress("Scoring the model at every site.")
        scores, sent = evaluate_at_sites(strategy, release)
        findings = scores | release.findings
        if SAMPLES in config.channels():
            findings[SAMPLES] = keep_samples(federation, sent, scores["domains"], self.folder)
        if federation.is_simulated:
            findings |= flag_foreign_inputs(trained)
        findings |= {
            "plan": self._plan.choices,
            "level": config.model.level,
            "members": len(federation.of_members()) or 1,
            "parent": self.checkpoint.parent,
            "usage": self._meter.read(),
        }
        was_asked = takes_fingerprints(self._asked, simulated=federation.is_simulated)
        earlier = [config.task_options.fingerprint] * was_asked
        for other in filter(None, [self._plan.first, self._plan.config]):
            earlier += channels_used(other)
        lines = self.folder.metrics()
        return summarise(self.id, federation, lines, findings, self.reporter.warnings, earlier)

    def _parent(self, simulated: bool) -> Parent | None:
        """Begin the checkpoint, from the run that this one starts from if there is one."""
        config, checkpoint = self.config, self.checkpoint
        if config.start_from is None:
            if not (config.rounds or config.providers(Trait.SOLVES_HEAD)):
                raise InputError(
                    "rounds=0 would leave the model untrained. Add --from RUN, or rounds."
                )
            return None
        parent = Parent(config.start_from, config, simulated=simulated)
        checkpoint.registry.classes = parent.starting_classes()
        checkpoint.registry.inherited = list(parent.classes)
        checkpoint.weights, checkpoint.parent = parent.weights(), parent.record
        return parent

    def _simulated_data(self, parent: Parent | None) -> SimulatedData:
        data = check_data(self.config)
        if self.checkpoint.data_stamp not in ("", data.stamp):
            raise InputError(
                "The data has changed since this run began. Restore it, or start anew."
            )
        self.checkpoint.data_stamp = data.stamp
        if parent:
            parent.require_known(data.classes)
        for warning in data.warnings:
            self.reporter.warn(warning, kept_as=without_names(warning))
        return data


def _mark_failed(folder: RunFolder, run: str, error: Exception) -> None:
    if folder.summary_file.exists():
        with suppress(OSError):
            folder.write_summary(run, "failed", error=str(error))


def _only_encodes(config: Config) -> bool:
    return bool(config.providers(Trait.SOLVES_HEAD)) and not config.rounds


def finishing_text(config: Config) -> str:
    """Return what the release is about to do."""
    if _only_encodes(config):
        return "Encoding each image once, which is the long step, then solving the head."
    if "refits" in config.methods:
        return "Finishing the model, and training it again without each site to estimate its worth."
    return "Finishing the model: statistics, detectors and thresholds."


def round_text(line: Notes, rounds: int, headline: str, seconds_per_round: float) -> str:
    """Return the progress line of a finished round."""
    parts = [f"{len(line['contributed'])} of {len(line['invited'])} sites"]
    score = line.get("validation_before", {}).get(headline)
    if score is not None and line["round"] > 1:
        parts.append(f"validation {headline_named(headline).label} {percent(score)} going in")
    if left := (rounds - line["round"]) * seconds_per_round:
        parts.append(f"about {duration(left)} of training left")
    return f"Round {line['round']}/{rounds}: {', '.join(parts)}"


def sites_text(members: Sequence[SiteRecord], config: Config) -> str:
    """Return who takes part."""
    training = [site for site in members if not site.held_out]
    count = "noised count" if config.providers(Trait.NOISES_STATISTICS) else "images"
    named = [f"{site.name} ({count} {site.count:.0f}, level {site.level})" for site in training]
    text = f"Training at {counted(len(training), 'site')}"
    text += f": {', '.join(named)}." if len(named) <= MOST_SITES_NAMED else "."
    if unseen := sorted({site.domain or site.name for site in members if site.held_out}):
        text += f" Held out: {', '.join(unseen)}."
    return text


def too_few_steps(members: Sequence[SiteRecord], config: Config) -> str | None:
    """Return advice if the sites are so small that the model will barely train."""
    batches = config.train.steps_in_epoch(max(site.count for site in members))
    steps = batches * config.train.epochs * config.rounds
    # Few steps are meant when they are capped, or when more would mean more DP noise.
    if steps >= FEW_STEPS or config.train.max_steps or config.providers(Trait.TRAINS_PRIVATELY):
        return None
    return (
        f"Even the largest site takes only {steps} training step{'s' * (steps != 1)} in all, "
        "so the model may learn little. For small sites, raise rounds or train.epochs, or lower "
        "train.batch_size."
    )
