"""One model in training: the run's whole model, or a member that is trained apart from the rest."""

from fedwild.config.schema import MethodOptions, Trait
from fedwild.documents import Notes
from fedwild.errors import FedWildError
from fedwild.messages.wire import Channel, weights_of
from server_app.checkpoint import Checkpoint
from server_app.progress import ValidationCurve
from server_app.round import ServerRound, joined
from strategies.aggregation import Aggregation, Collect, Screen, stage_in
from strategies.methods import stages_of
from strategies.sites.federation import SiteFederation


class Learner:
    """Has stages of its own, and the checkpoint's weights whose names begin with its prefix."""

    def __init__(self, federation: SiteFederation, checkpoint: Checkpoint, prefix: str) -> None:
        self._federation, self._checkpoint, self._prefix = federation, checkpoint, prefix
        config = federation.config
        stages = stages_of(config, federation.model_spec)
        stages += [Screen(config.round.max_update_ratio), ValidationCurve(federation.task)]
        checkpoint.share_state_with(stages, prefix)
        federation.collect = stage_in(Collect, stages)
        self.aggregation = Aggregation(stages, config.channels())
        self._workflow = next(
            (config.methods[n] for n in config.providers(Trait.ORDERS_ROUND)), MethodOptions()
        ).take_round
        kept = checkpoint.stage_states.setdefault(f"{prefix}workflow", {})
        self._workflow_state = kept.setdefault("state", {})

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
        return self._prefixed(weights_of(federation.model_spec.initialised(federation.config.seed)))

    def take_round(self, number: int) -> Notes:
        """Train for a round, and return its notes."""
        federation = self._federation
        federation.round = number
        for stage in self.aggregation.stages:
            stage.before_round(federation)
        base = self.weights
        for stage in self.aggregation.stages:
            base = stage.prepare(federation, base)
        current = ServerRound(federation, self.aggregation, base, self._workflow_state)
        self._workflow(current)
        self._checkpoint.weights = self._checkpoint.weights | self._prefixed(current.weights)
        if number < federation.config.rounds:
            self._refresh()
        return joined(current.trainings)

    def final_weights(self) -> Channel:
        """Return the weights as the stages finish them, named as in the run's whole model."""
        weights = self.weights
        self._federation.round = self._checkpoint.round
        for stage in self.aggregation.stages:
            weights = stage.finish(self._federation, weights)
        return self._prefixed(weights)

    def _refresh(self) -> None:
        for stage in self.aggregation.stages:
            try:
                stage.after_round(self._federation, self.weights)
            except FedWildError as error:
                # The round itself is sound, and must not be lost with its afterthought.
                self._federation.warn(f"{stage.name} keeps its earlier state. {error}")

    def _prefixed(self, weights: Channel) -> Channel:
        return {self._prefix + name: each for name, each in weights.items()}
