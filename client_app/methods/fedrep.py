"""FedRep (Collins et al., 2021): the head first, and then the encoder under that head."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from client_app.context import ClientMethod
from fedwild.messages.wire import weights_of
from fedwild.methods.fedrep import FedRepOptions
from fedwild.training.task import Answers, Batch, infer
from fedwild.training.trainer import Trainer, clipped_step, epoch_batches
from models.network import Forward, Network


class FedRepClient(ClientMethod[FedRepOptions]):
    """A site's first head is a copy of the shared one."""

    def set_up(self, trainer: Trainer) -> None:
        self._head = self._fitted_head(trainer.model, trainer.first_answers).requires_grad_(False)
        self.context.memory("fedrep").keep({"head": weights_of(self._head)})

    def revise(self, trainer: Trainer, forward: Forward) -> Forward:
        return forward._replace(outputs=self._head(forward.latents))

    def penalty(self, trainer: Trainer, batch: Batch, forward: Forward) -> Tensor:
        return functional.cross_entropy(trainer.model.head(forward.latents.detach()), batch.labels)

    def personalise(self, model: Network) -> None:
        answers = infer(model, self.context.task, self.context.examples("train"))
        model.head = self._fitted_head(model, answers)

    def _fitted_head(self, model: Network, answers: Answers) -> nn.Module:
        context, train, head = self.context, self.context.config.train, copy.deepcopy(model.head)
        if earlier := context.memory("fedrep").recall():
            head.load_state_dict(earlier["head"])
        latents, labels = answers.latents.to(context.device), answers.labels.to(context.device)
        optimizer = torch.optim.SGD(head.parameters(), self.options.head_lr, momentum=0.5)
        generator = context.generator("fedrep", context.request.step)
        for _ in range(self.options.head_epochs):
            for rows in epoch_batches(len(labels), train, generator):
                optimizer.zero_grad()
                functional.cross_entropy(head(latents[rows]), labels[rows]).backward()
                clipped_step(optimizer, train)
        return head
