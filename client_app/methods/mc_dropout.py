"""Makes training's dropout depend on the seed, the site and the round alone."""

from client_app.methods import SitePart
from fedwild.methods.mc_dropout import Card
from fedwild.training.trainer import Trainer
from models.dropout_head import DropoutHead


class Part(SitePart[Card]):
    """Lends the head a generator."""

    def attach(self, trainer: Trainer) -> None:
        if isinstance(head := trainer.model.head, DropoutHead):
            head.generator = self.generator
