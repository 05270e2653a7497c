"""Federated MMD as a penalty."""

import torch
from torch import Tensor
from torch.nn import functional

from client_app.context import ClientMethod
from client_app.sharing import PoolShare
from fedwild.messages.wire import Payload
from fedwild.methods.mmd_align import MMDAlignOptions
from fedwild.training.sketches import Sketcher, group_means, group_sums, unbiased_distance
from fedwild.training.task import Batch
from fedwild.training.trainer import Trainer
from models.devices import to_device
from models.network import Forward


class MMDAlignClient(ClientMethod[MMDAlignOptions]):
    """Latents are scaled to unit length, or shrinking them would pass for alignment."""

    def set_up(self, trainer: Trainer) -> None:
        options, answers = self.options, trainer.first_answers
        self._sketcher = Sketcher(
            answers.latents.shape[1],
            options.frequencies,
            options.bandwidth,
            self.context.config.seed,
        )
        count = options.groups(self.context.model_spec.labels)
        groups = self._groups(answers.labels)
        summed = self.context.in_large_groups(groups)
        own = group_sums(self._sketch(answers.latents[summed]), groups[summed], count)
        self._pool = PoolShare(self.context, "latent_sketch", own)

    def penalty(self, trainer: Trainer, batch: Batch, forward: Forward) -> Tensor | None:
        if not (self.options.weight and self._pool.others):
            return None
        means, known = group_means(self._pool.others)
        sketches, groups = self._sketch(forward.latents), self._groups(batch.labels)
        distances = [
            unbiased_distance(members, to_device(means[group], sketches))
            for group in known.nonzero().flatten().tolist()
            if len(members := sketches[groups == group]) > 1
        ]
        return self.options.weight * torch.stack(distances).mean() if distances else None

    def export(self, trainer: Trainer) -> Payload:
        return {"latent_sketch": self._pool.contribution}

    def _sketch(self, latents: Tensor) -> Tensor:
        return self._sketcher(functional.normalize(latents, dim=1))

    def _groups(self, labels: Tensor) -> Tensor:
        return labels if self.options.per_class else torch.zeros_like(labels)
