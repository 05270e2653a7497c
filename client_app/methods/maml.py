"""Second-order MAML (Finn et al., 2017)."""

from client_app.context import ClientMethod
from fedwild.methods.maml import MAMLOptions
from fedwild.training.episodes import EpisodeStepper
from fedwild.training.trainer import Stepper


class MAMLClient(ClientMethod[MAMLOptions]):
    """Descends the query loss alone."""

    def stepper(self) -> Stepper:
        return EpisodeStepper(self.options, 0.0, self.context.generator("maml"))
