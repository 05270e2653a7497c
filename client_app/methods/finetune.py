"""Local fine-tuning of the finished model."""

from client_app.context import ClientMethod
from fedwild.methods.finetune import FinetuneOptions
from fedwild.training.trainer import Trainer
from models.network import Network


class FinetuneClient(ClientMethod[FinetuneOptions]):
    """Plain training: the other methods serve the shared model."""

    def personalise(self, model: Network) -> None:
        context, train = self.context, self.context.config.train
        Trainer(
            model=model,
            task=context.task,
            examples=context.examples("train"),
            options=train.model_copy(update={"epochs": self.options.epochs}),
            lr=train.lr * self.options.lr_share,
            generator=context.generator("finetune"),
            device=context.device,
        ).fit()
