"""Group DRO's client half: measures the global model's loss before training changes it."""

from client_app.methods import SitePart
from fedwild.families.weighing import LossWeighingCard
from fedwild.payload import Payload, scalars
from fedwild.training.trainer import Trainer


class Part(SitePart[LossWeighingCard]):
    """Reports the capped loss as two sums, which one image moves by at most 1."""

    def set_up(self, trainer: Trainer) -> None:
        losses = trainer.first_answers.losses.double()
        shares = (losses / self.options.max_loss).nan_to_num(nan=1).clamp(0, 1)
        self._loss = scalars(share=float(shares.sum()), rest=float((1 - shares).sum()))

    def export(self, trainer: Trainer) -> Payload:
        return {"loss": self._loss}
