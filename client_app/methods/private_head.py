"""Sums a site's frozen features, so that one image moves a sum by at most 1, and adds noise."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from client_app.context import ClientMethod, Cost
from fedwild.data.contract import Split
from fedwild.encoders.features import EncodedExamples
from fedwild.errors import Refusal
from fedwild.messages.wire import Channel, Payload
from fedwild.methods.private_head import COUNT_WEIGHT, ERROR_STEP, MEAN_STEP, PrivateHeadOptions
from fedwild.privacy.descriptor import add_noise

FULL_ERROR = 0.3
"""An image whose probabilities are this far from its label, or further, counts in full."""
SPLITS: tuple[Split, ...] = ("train", "calibration")
"""Nothing is calibrated under DP. The validation images stay out, for studies to compare runs."""


def mean_sums(features: Tensor, labels: Tensor, classes: int) -> Channel:
    """Return the exact first release."""
    return {
        "counts": COUNT_WEIGHT * functional.one_hot(labels, classes).double().sum(dim=0),
        "features": (1 - COUNT_WEIGHT**2) ** 0.5 * _within_one(features.double()).sum(dim=0),
    }


def error_sums(features: Tensor, labels: Tensor, classes: int, head: Channel) -> Channel:
    """Return an exact later release, whose bound holds whatever `head` the server has sent.

    An image adds the outer product of two vectors, each of length at most 1.
    """
    features, size = features.double(), features.shape[1]
    # Any other shape could be broadcast over the images, and treat each by its position.
    weight, bias = head["weight"].double().view(classes, size), head["bias"].double().view(classes)
    shared = head["shared"].double().view(size)
    errors = functional.one_hot(labels, classes) - (features @ weight.T + bias).softmax(dim=1)
    own = features - (features @ shared).outer(shared)
    return {"sums": _within_one(errors, FULL_ERROR).T @ _within_one(own)}


def _within_one(rows: Tensor, full: float = 1e-6) -> Tensor:
    """Give length 1 to each row that is `full` or longer, and less to the others."""
    finite = rows.nan_to_num(nan=0, posinf=0, neginf=0)
    return finite / finite.norm(dim=1, keepdim=True).clamp_min(full)


class PrivateHeadClient(ClientMethod[PrivateHeadOptions]):
    """Each answer is one Gaussian release, which the gate charges to the site's budget."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {MEAN_STEP: self._mean, ERROR_STEP: self._errors}

    def train_instead(self) -> Payload:
        raise Refusal("This run has no rounds, and no DP would cover a model update.")

    def cost(self) -> Cost | None:
        request = self.context.request
        if request.step not in (MEAN_STEP, ERROR_STEP):
            return None
        charged = self.options.planned_releases(self.context.config)[0]
        if request.step == MEAN_STEP:
            return Cost(charged, ("noised_mean",))
        if (exchange := request.arguments.get("exchange")) not in range(self.options.steps):
            raise Refusal("It was asked for a sum beyond the run's private_head.steps.")
        return Cost(charged, ("noised_errors",), part=f" {exchange}")

    def _mean(self) -> Payload:
        return {"noised_mean": self._noised(mean_sums(*self._examples()))}

    def _errors(self) -> Payload:
        sums = error_sums(*self._examples(), self.context.inbox["head"])
        return {"noised_errors": self._noised(sums)}

    def _examples(self) -> tuple[Tensor, Tensor, int]:
        context = self.context
        context.require_real_noise(self.options.epsilon)
        # Whole splits: dropping one that is too small would let one image decide about nine.
        splits = [cast(EncodedExamples, context.as_inputs(context.all_images(s))) for s in SPLITS]
        labels = torch.cat([torch.from_numpy(each.labels) for each in splits])
        return torch.cat([each.features for each in splits]), labels, context.model_spec.classes

    def _noised(self, sums: Channel) -> Channel:
        std = self.options.mechanism(self.context.config).noise_multiplier
        return add_noise(sums, std, self.context.noise("private_head"))
