"""Turns a model's probabilities or values into what a person acts on."""

from typing import Any

import torch
from torch import Tensor, nn

from fedwild.messages.wire import Channel

DECISION = "decision"
"""The guard's channel."""


def positive_probability(probabilities: Tensor, members: Tensor, *, are_exclusive: bool) -> Tensor:
    """Return the probability of any of some classes, or the highest of some findings."""
    own = probabilities * members.to(probabilities)
    return own.sum(dim=1) if are_exclusive else own.amax(dim=1)


class Decision(nn.Module):
    """Uses whichever a run fitted: an operating point, thresholds, an interval or a margin."""

    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._numbers = {name: float(each) for name, each in channel.items() if not each.ndim}
        self.members, self.finding_thresholds = (
            nn.Buffer(channel[name].float()) if name in channel else None
            for name in ("members", "finding_thresholds")
        )

    def forward(self, scores: Tensor) -> dict[str, Tensor]:
        decided, numbers = {}, self._numbers
        if self.finding_thresholds is not None:
            decided["findings"] = scores >= self.finding_thresholds.to(scores.device)
        if self.members is not None:
            exclusive = self.finding_thresholds is None
            probability = positive_probability(scores, self.members, are_exclusive=exclusive)
            decided["positive"] = probability >= numbers["threshold"]
            decided["positive_probability"] = probability
        if (reach := numbers.get("half_width")) is not None:
            decided["interval"] = torch.cat([scores - reach, scores + reach], dim=1)
        return decided

    @property
    def margin(self) -> float | None:
        """The probability from which a pixel or a box is within the margin."""
        return self._numbers.get("margin")

    def describe(self) -> dict[str, Any]:
        """Return its numbers, for a summary or an export."""
        if self.finding_thresholds is None:
            return dict(self._numbers)
        return self._numbers | {"finding_thresholds": self.finding_thresholds.tolist()}
