"""FedIIR at the server (Guo et al., 2023): a moving average of the head's pooled gradient."""

from collections.abc import Sequence

import torch

from fedwild.documents import Notes
from fedwild.messages.protocol import Participant
from fedwild.messages.wire import Payload, average_of, weighted_by
from fedwild.methods.gradient_align import GradientAlignOptions
from fedwild.model_spec import ModelSpec
from strategies.contracts import RoundResult, Stage


class SharedGradient(Stage):
    """The average starts at the first round's gradient."""

    def __init__(self, options: GradientAlignOptions, size: int) -> None:
        super().__init__()
        self._decay, self._size = options.decay, size

    def broadcast(self, site: Participant) -> Payload:
        return dict(self.state)

    def sums(self) -> Payload:
        zeros = torch.zeros(self._size, dtype=torch.float64)
        return {"head_gradient": weighted_by(1, {"gradient": zeros})}

    def observe(self, sites: Sequence[Participant], result: RoundResult) -> Notes:
        latest = average_of(result.sums["head_gradient"])
        earlier = self.state.get("head_gradient", latest)
        blend = torch.lerp(latest["gradient"], earlier["gradient"], self._decay)
        self.state["head_gradient"] = {"gradient": blend}
        return {}


def stages(options: GradientAlignOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    size = sum(each.numel() for each in model_spec.skeleton().head.parameters())
    return [SharedGradient(options, size)]
