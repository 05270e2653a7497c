"""FedIIR's penalty (Guo et al., 2023)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from client_app.context import ClientMethod
from fedwild.messages.wire import Payload, weighted_by
from fedwild.methods.gradient_align import GradientAlignOptions
from fedwild.training.task import Batch
from fedwild.training.trainer import Trainer
from models.devices import to_device
from models.network import Forward


class GradientAlignClient(ClientMethod[GradientAlignOptions]):
    """Reports the head's gradient at the global model, and keeps its own near the shared one."""

    def set_up(self, trainer: Trainer) -> None:
        answers, head = trainer.first_answers, trainer.model.head
        outputs = head(answers.latents.to(trainer.device))
        loss = functional.cross_entropy(outputs, answers.labels.to(trainer.device))
        gradient = head_gradient(head, loss).detach().cpu().double()
        self._reply = weighted_by(self.context.request.count, {"gradient": gradient})

    def penalty(self, trainer: Trainer, batch: Batch, forward: Forward) -> Tensor | None:
        if not (self.options.weight and (shared := self.context.inbox.get("head_gradient"))):
            return None
        own = head_gradient(trainer.model.head, trainer.task_loss(forward, batch))
        return self.options.weight * (own - to_device(shared["gradient"], own)).square().sum()

    def export(self, trainer: Trainer) -> Payload:
        return {"head_gradient": self._reply}


def head_gradient(head: nn.Module, loss: Tensor) -> Tensor:
    """Return the loss's gradient for the head's parameters, flat, and itself differentiable."""
    parts = torch.autograd.grad(loss, list(head.parameters()), create_graph=True)
    return torch.cat([part.flatten() for part in parts])
