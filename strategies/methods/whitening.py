"""Solves the embedding of people from the sites' sums."""

import torch

from fedwild.messages.wire import Channel
from fedwild.methods.whitening import STEP, WhiteningOptions
from fedwild.model_spec import ModelSpec
from fedwild.tasks.identities.whitening import person_sums, whitening_weights
from strategies.contracts import Federation, Query, Stage


class Whitening(Stage):
    """The summed products name their people, so they stay on the server."""

    def __init__(self, options: WhiteningOptions) -> None:
        super().__init__()
        self._floor = options.floor

    def finish(self, federation: Federation, weights: Channel) -> Channel:
        layout = person_sums(torch.zeros(0, len(weights["centre"])), torch.arange(0), 1)
        total = federation.total(Query(STEP, {"person_sums": layout}), federation.members())
        solved = whitening_weights(total.sums["person_sums"], self._floor)
        if not solved["damping"].any():
            federation.warn(
                "Too few people have several training images, so the embedding is the encoder's "
                "own. Add more images of each person."
            )
        return weights | solved


def stages(options: WhiteningOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [Whitening(options)]
