"""Fits the head to the sites' noised sums. Nothing here sees a record, so it costs no privacy."""

import torch
from torch import Tensor
from torch.nn import functional

from fedwild.messages.wire import Channel
from fedwild.methods.private_head import COUNT_WEIGHT, ERROR_STEP, MEAN_STEP, PrivateHeadOptions
from fedwild.model_spec import ModelSpec
from strategies.contracts import Federation, Query, Stage

STRIDE = 6.5
"""The first step's length for each class, in logits for a feature that points along it."""
MOMENTUM = 0.5


class PrivateHead(Stage):
    """Gradient descent on the cross-entropy, with strides that suit any number of images."""

    def __init__(self, options: PrivateHeadOptions, model_spec: ModelSpec) -> None:
        super().__init__()
        self._options = options
        self._shape = model_spec.classes, model_spec.skeleton().latent_size

    def finish(self, federation: Federation, weights: Channel) -> Channel:
        shared, counts = self._mean(federation)
        weight = velocity = torch.zeros(self._shape, dtype=torch.float64)
        for exchange in range(self._options.steps):
            # The bias explains the classes' sizes and is then dropped, which gives equal priors.
            head = {"weight": weight, "bias": counts.log(), "shared": shared}
            errors = self._errors(federation, head, exchange)
            # An exact sum is zero over the classes and along `shared`, so what is there is noise.
            errors = errors - errors.mean(dim=0)
            errors = errors - (errors @ shared).outer(shared)
            if not exchange:
                # A frozen encoder's features have a mean square of 1.
                rate = STRIDE / (errors.square().mean().sqrt() * len(shared))
            velocity = MOMENTUM * velocity + errors
            weight = weight + rate * velocity
        return weights | {"head.weight": weight.float(), "head.bias": torch.zeros(len(weight))}

    def _mean(self, federation: Federation) -> tuple[Tensor, Tensor]:
        """Return the mean feature's direction, and the classes' sizes, none below their noise."""
        classes, size = self._shape
        template = {"counts": torch.zeros(classes).double(), "features": torch.zeros(size).double()}
        total = federation.total(Query(MEAN_STEP, {"noised_mean": template}), federation.members())
        sums = total.sums["noised_mean"]
        noise = self._options.mechanism(federation.config).noise_multiplier
        counts = sums["counts"].clamp_min(noise * len(total.sites) ** 0.5) / COUNT_WEIGHT
        return functional.normalize(sums["features"], dim=0), counts

    def _errors(self, federation: Federation, head: Channel, exchange: int) -> Tensor:
        query = Query(
            ERROR_STEP,
            {"noised_errors": {"sums": torch.zeros_like(head["weight"])}},
            send=Query.to_all({"head": head}),
            arguments={"exchange": exchange},
        )
        return federation.total(query, federation.members()).sums["noised_errors"]["sums"]


def stages(options: PrivateHeadOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [PrivateHead(options, model_spec)]
