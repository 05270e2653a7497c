"""One model in training: the run's whole model, or a member that is trained apart from the rest."""

from collections.abc import Sequence
from random import Random

from fedwild.discovery import load_part
from fedwild.errors import FedWildError
from fedwild.participant import Participant
from fedwild.payload import Channel, weights_of
from fedwild.seeding import derive_seed
from server_app.checkpoint import Checkpoint
from server_app.exchange import SiteExchange
from server_app.federation import SiteFederation
from server_app.progress import ValidationCurve
from strategies.aggregation import Aggregation, stage_in
from strategies.collection import Collect, SumLost
from strategies.contracts import Notes, RoundResult
from strategies.methods import stages_of
from strategies.slots import Screen


class Learner:
    """Has stages of its own, and the checkpoint's weights whose names begin with its prefix."""

    def __init__(self, federation: SiteFederation, checkpoint: Checkpoint, prefix: str) -> None:
        self._federation, self._checkpoint, self._prefix = federation, checkpoint, prefix
        config = federation.config
        stages = stages_of(config, federation.blueprint)
        stages += [Screen(config.round.max_update_ratio), ValidationCurve(federation.task)]
        checkpoint.share_state_with(stages, prefix)
        federation.collect = stage_in(Collect, stages)
        self.aggregation = Aggregation(stages, config.channels())

    @property
    def weights(self) -> Channel:
        """The model's current weights."""
        return {
            name.removeprefix(self._prefix): each
            for name, each in self._checkpoint.weights.items()
            if name.startswith(self._prefix)
        }

    def initial_weights(self) -> Channel:
        """Return a new model's weights, named as in the run's whole model."""
        federation = self._federation
        return self._prefixed(weights_of(federation.blueprint.initialised(federation.config.seed)))

    def take_round(self, number: int) -> Notes:
        """Train for a round, and return its notes."""
        federation = self._federation
        federation.round = number
        for stage in self.aggregation.stages:
            stage.before_round(federation)
        try:
            notes = self._train()
        except SumLost as loss:
            federation.warn(f"Round {number} is lost, and the model unchanged: {loss}")
            notes = {"invited": loss.sites, "contributed": [], "absent": {}, "lost": str(loss)}
        if number < federation.config.rounds:
            self._refresh()
        return notes

    def final_weights(self) -> Channel:
        """Return the weights as the stages finish them, named as in the run's whole model."""
        weights = self.weights
        self._federation.round = self._checkpoint.round
        for stage in self.aggregation.stages:
            weights = stage.finish(self._federation, weights)
        return self._prefixed(weights)

    def _train(self) -> Notes:
        federation, base = self._federation, self.weights
        for stage in self.aggregation.stages:
            base = stage.prepare(federation, base)

        def attempt(exchange: SiteExchange) -> tuple[RoundResult, int]:
            result = federation.collect.train(exchange, self.aggregation, base, self._select())
            return result, len(result.shares)

        members = len(federation.members())
        wanted = min(federation.config.round.sites or members, members)
        result, exchange = federation.with_quorum("train", wanted, attempt)
        weights, notes = self.aggregation.conclude(base, federation.members(), result)
        self._checkpoint.weights = self._checkpoint.weights | self._prefixed(weights)
        absent = federation.absent() | exchange.reasons()
        federation.report_failures("train", absent)
        return {
            "invited": exchange.invited,
            "contributed": list(notes["weights"]),
            "absent": absent,
            **notes,
        }

    def _select(self) -> Sequence[Participant]:
        federation, config = self._federation, self._federation.config
        selection = load_part("fedwild.selection", config.round.selection, "round.selection")
        random = Random(derive_seed(config.seed, "selection", federation.round))
        chosen = selection.select(federation.present(federation.members()), config.round, random)
        return sorted(chosen, key=lambda site: site.name)

    def _refresh(self) -> None:
        for stage in self.aggregation.stages:
            try:
                stage.after_round(self._federation, self.weights)
            except FedWildError as error:
                # The round itself is sound, and must not be lost with its afterthought.
                self._federation.warn(f"{stage.name} keeps its earlier state. {error}")

    def _prefixed(self, weights: Channel) -> Channel:
        return {self._prefix + name: each for name, each in weights.items()}
