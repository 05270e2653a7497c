"""Measures the site's MMD to all others, so that the server needs only the sketches' sum."""

import torch
from torch.nn import functional

from client_app.context import ClientMethod
from client_app.sharing import PoolShare
from fedwild.messages.wire import Payload, scalars
from fedwild.methods.uniqueness import UniquenessOptions
from fedwild.training.sketches import Sketcher, group_means, group_sums
from fedwild.training.trainer import Trainer


class UniquenessClient(ClientMethod[UniquenessOptions]):
    """Compares sketches of one round, since latents of different rounds differ anyway."""

    def set_up(self, trainer: Trainer) -> None:
        options, points = self.options, functional.normalize(trainer.first_answers.latents, dim=1)
        sketcher = Sketcher(
            points.shape[1], options.frequencies, options.bandwidth, self.context.config.seed
        )
        own = group_sums(sketcher(points), torch.zeros(len(points), dtype=torch.int64), 1)
        self._pool = PoolShare(self.context, "uniqueness_sketch", own)

    def export(self, trainer: Trainer) -> Payload:
        reply = {"uniqueness_sketch": self._pool.contribution}
        if self._pool.earlier:
            (own, _), (others, known) = map(group_means, (self._pool.earlier, self._pool.others))
            if known.all():
                reply["uniqueness"] = scalars(distance=float((own - others).norm()))
        return reply
