"""Episodic training (Li et al., 2018)."""

from client_app.context import ClientMethod
from fedwild.methods.episodic import EpisodicOptions
from fedwild.training.episodes import EpisodeStepper
from fedwild.training.trainer import Stepper


class EpisodicClient(ClientMethod[EpisodicOptions]):
    """Descends both halves' losses."""

    def stepper(self) -> Stepper:
        return EpisodeStepper(self.options, 1.0, self.context.generator("episodic"))
