"""Rounds of training, each checkpointed, then the release."""

import time
from collections.abc import Callable, Mapping

from fedwild.documents import Notes
from fedwild.errors import FedWildError, InputError, suggest
from fedwild.runs.folder import RunFolder
from server_app.checkpoint import Checkpoint
from server_app.learner import Learner
from server_app.parent import inherited_into
from server_app.progress import round_text, sites_text, too_few_steps
from server_app.reporting import Reporter
from server_app.round import joined
from strategies.contracts import Release
from strategies.sites.exchange import list_reasons
from strategies.sites.federation import SiteFederation
from strategies.sites.registry import Meter
from strategies.sites.simulation import require_suitable_sites


class Rounds:
    """Takes a checkpoint through the rounds that remain.

    `members` addresses the sites for each model that is trained apart, by its weights' prefix.
    Without any, the run's model is trained whole.
    """

    def __init__(
        self,
        federation: SiteFederation,
        members: Mapping[str, SiteFederation],
        checkpoint: Checkpoint,
        folder: RunFolder,
        reporter: Reporter,
    ) -> None:
        self._federation, self._checkpoint = federation, checkpoint
        self._folder, self._reporter = folder, reporter
        self._config = federation.config
        self._gather()
        whole = Learner(federation, checkpoint, prefix="")
        apart = [Learner(each, checkpoint, prefix) for prefix, each in members.items()]
        self._learners, self.aggregation = apart or [whole], whole.aggregation

    def run(self, on_round: Callable[[Notes], None]) -> Release:
        """Train, and return the finished model."""
        checkpoint, headline = self._checkpoint, self._federation.task.headline
        if checkpoint.line:
            self._folder.end_metrics_with(checkpoint.line)
            self._reporter.progress(f"Resuming after round {checkpoint.round}.")
        else:
            fresh = {k: v for each in self._learners for k, v in each.initial_weights().items()}
            checkpoint.weights = inherited_into(fresh, checkpoint.weights, checkpoint.registry)
            checkpoint.save(self._folder.checkpoint_file)
        started, first = time.monotonic(), checkpoint.round + 1
        for number in range(first, self._config.rounds + 1):
            line = self._round(number)
            checkpoint.round, checkpoint.line = number, line
            checkpoint.save(self._folder.checkpoint_file)
            self._folder.append_metrics(line)
            on_round(line)
            pace = (time.monotonic() - started) / (number - first + 1)
            self._reporter.progress(round_text(line, self._config.rounds, headline, pace))
        return self._release()

    def _gather(self) -> None:
        federation, options = self._federation, self._config
        federation.round = self._checkpoint.round
        resumed = bool(federation.members())
        expected = 1 if federation.is_simulated or resumed else options.sites.expected
        if not federation.is_simulated:
            self._reporter.progress("Waiting for sites to join.")
        federation.wait_for_sites(max(expected, len(federation.registry.members)))
        if len(federation.registry.members) < expected or not federation.members():
            heading = f"{len(federation.members())} sites joined, and the run needs {expected}."
            hint = ["Check that they are running and registered, or raise round.patience."]
            raise FedWildError("\n".join([heading, *(list_reasons(federation.absent()) or hint)]))
        self._check_registry()
        self._reporter.progress(sites_text(federation.registry.everyone(), options))
        if not options.start_from and (advice := too_few_steps(federation.members(), options)):
            self._reporter.warn(advice)

    def _check_registry(self) -> None:
        registry, holdout = self._federation.registry, self._config.data.holdout
        if len(registry.classes) < (least := self._config.task_options.reader().least_classes):
            needed = "two classes or more" if least > 1 else "a class"
            raise InputError(f"Training needs {needed}, and the sites have {registry.classes}.")
        if holdout is not None and not any(site.held_out for site in registry.everyone()):
            domains = {site.domain for site in registry.everyone() if site.domain}
            raise InputError(
                f"data.holdout: no site has the domain '{holdout}'. {suggest(holdout, domains)}"
            )
        require_suitable_sites(self._config, [site.level for site in registry.training()])

    def _round(self, number: int) -> Notes:
        federation = self._federation
        meter = Meter(federation.registry)
        federation.round = number
        federation.take_in_arrivals()
        members = [learner.take_round(number) for learner in self._learners]
        notes: Notes = joined(members) | ({"members": members} if len(members) > 1 else {})
        for name, weight in notes.get("weights", {}).items():
            federation.registry.members[name].rounds_joined += 1
            federation.registry.members[name].weight = weight
        usage = meter.read()
        return {"round": number, "seconds": usage["seconds"], "usage": usage, **notes}

    def _release(self) -> Release:
        federation = self._federation
        self._reporter.progress("Finishing the model: statistics, detectors and thresholds.")
        federation.wait_for_sites(0)
        if len(capable := federation.full_model_members()) < len(federation.members()):
            self._reporter.warn(
                f"Only {', '.join(site.name for site in capable) or 'no site'} may run the full "
                "model. Detectors know only those sites' images; other sites score their own "
                "narrow models."
            )
        release = Release({})
        for learner in self._learners:
            release.weights |= learner.final_weights()
        for stage in self.aggregation.stages:
            stage.release(federation, release)
        return release
