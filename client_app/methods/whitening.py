"""Sums how each person's images differ from one another."""

from collections.abc import Callable

import numpy as np
import torch

from client_app.context import ClientMethod
from fedwild.messages.wire import Payload
from fedwild.methods.whitening import STEP, WhiteningOptions
from fedwild.tasks.identities.whitening import person_sums


class WhiteningClient(ClientMethod[WhiteningOptions]):
    """Answers one step."""

    acts_in_training = False

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {STEP: self._sum}

    def _sum(self) -> Payload:
        images = self.context.encoded(self.context.images("train"))
        people = torch.from_numpy(images.annotations(np.arange(len(images)))["identity"][:, 0])
        return {"person_sums": person_sums(images.features, people, self.context.min_images)}
