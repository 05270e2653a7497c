"""Local fine-tuning of the finished model."""

from client_app.methods import SitePart
from fedwild.methods.finetune import Card
from fedwild.training.trainer import Trainer
from models.network import Network


class Part(SitePart[Card]):
    """Plain training: the other methods serve the shared model."""

    def personalise(self, model: Network) -> None:
        visit, train = self.visit, self.visit.config.train
        Trainer(
            model=model,
            task=visit.task,
            examples=visit.examples("train"),
            options=train.model_copy(update={"epochs": self.options.epochs}),
            lr=train.lr * self.options.lr_share,
            generator=visit.generator("finetune"),
            device=visit.device,
        ).fit()
