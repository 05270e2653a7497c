"""Makes training's dropout depend on the seed, the site and the round alone."""

from client_app.context import ClientMethod
from fedwild.methods.mc_dropout import MCDropoutOptions
from fedwild.training.trainer import Trainer
from models.heads import DropoutHead


class MCDropoutClient(ClientMethod[MCDropoutOptions]):
    """Lends the head a generator."""

    def attach(self, trainer: Trainer) -> None:
        if isinstance(head := trainer.model.head, DropoutHead):
            head.generator = self.generator
