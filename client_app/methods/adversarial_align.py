"""Gradient reversal (Ganin et al., 2016) against draws from the federation's class Gaussians."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from client_app.context import ClientMethod
from fedwild.messages.wire import Payload, weights_of
from fedwild.methods.adversarial_align import AdversarialAlignOptions
from fedwild.seeding import seeded_initialisation
from fedwild.training.sketches import group_means
from fedwild.training.task import Batch
from fedwild.training.trainer import Trainer
from fedwild.trust.gaussians import class_moments, fit_gaussians
from models.devices import to_device
from models.network import Forward
from models.score_network import on_sphere

HIDDEN = 128
CRITIC_LR = 1e-3


class Critic(nn.Module):
    """Gives the log odds that a point of some class is the site's own."""

    def __init__(self, dimensions: int, classes: int) -> None:
        super().__init__()
        self.from_point = nn.Linear(dimensions, HIDDEN)
        self.from_label = nn.Embedding(classes, HIDDEN)
        self.verdict = nn.Linear(HIDDEN, 1)

    def forward(self, points: Tensor, labels: Tensor) -> Tensor:
        hidden = functional.leaky_relu(self.from_point(points) + self.from_label(labels), 0.2)
        odds: Tensor = self.verdict(hidden)[:, 0]
        return odds

    def loss(self, own: Tensor, drawn: Tensor, labels: Tensor) -> Tensor:
        """Return the cross-entropy of telling the two apart."""
        errors = torch.cat([-self(own, labels), self(drawn, labels)])
        return functional.softplus(errors).mean()


def reversed_gradient(values: Tensor, weight: float) -> Tensor:
    """Return the same values, through which gradients pass multiplied by −`weight`."""
    return values.detach() - weight * (values - values.detach())


class AdversarialAlignClient(ClientMethod[AdversarialAlignOptions]):
    """One backward pass serves the critic and, reversed, the encoder."""

    def set_up(self, trainer: Trainer) -> None:
        answers, classes = trainer.first_answers, self.context.model_spec.classes
        summed = self.context.in_large_groups(answers.labels)
        self._moments = class_moments(answers.latents[summed], answers.labels[summed], classes)
        self._memory = self.context.memory("adversarial_align")
        with seeded_initialisation(self.context.config.seed, "critic"):
            self._critic = Critic(answers.latents.shape[1], classes).to(trainer.device)
        if earlier := self._memory.recall():
            self._critic.load_state_dict(earlier["critic"])
        self._optimizer = torch.optim.Adam(self._critic.parameters(), lr=CRITIC_LR)
        pooled = self.context.inbox.get("latent_moments")
        self._gaussians = pooled and (*group_means(pooled), fit_gaussians(pooled)["cholesky"])

    def penalty(self, trainer: Trainer, batch: Batch, forward: Forward) -> Tensor | None:
        if not (self.options.weight and self._gaussians):
            return None
        means, known, cholesky = (to_device(each, trainer.device) for each in self._gaussians)
        if not (usable := known[batch.labels]).any():
            return None
        labels = batch.labels[usable]
        noise = to_device(
            torch.randn(len(labels), len(cholesky), generator=self.generator), cholesky
        )
        drawn = (means[labels] + noise @ cholesky.T).float()
        own = reversed_gradient(forward.latents[usable], self.options.weight)
        # Both on the sphere, or the critic would need only their lengths.
        return self._critic.loss(on_sphere(own), on_sphere(drawn), labels)

    def after_step(self, trainer: Trainer) -> None:
        self._optimizer.step()
        self._optimizer.zero_grad()

    def export(self, trainer: Trainer) -> Payload:
        self._memory.keep({"critic": weights_of(self._critic)})
        return {"latent_moments": self._moments}
