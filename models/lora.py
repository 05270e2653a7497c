"""Low-rank terms (Hu et al., 2022) beside the layers of a frozen encoder."""

from contextlib import ExitStack
from threading import Lock

from torch import Tensor, nn
from torch.nn import functional

from models.encoders import FrozenBackbone, LayerSizes

# Models in one process share the frozen encoder, and hook their own terms to it in turn.
_ENCODER_IN_USE = Lock()


class LowRank(nn.Module):
    """It starts at zero."""

    def __init__(self, inputs: int, outputs: int, rank: int) -> None:
        super().__init__()
        self.down = nn.Linear(inputs, rank, bias=False)
        self.up = nn.Linear(rank, outputs, bias=False)
        nn.init.zeros_(self.up.weight)

    def add_to(self, layer: nn.Module, inputs: tuple[Tensor], outputs: Tensor) -> Tensor:
        """A forward hook of the frozen layer."""
        term: Tensor = self.up(self.down(inputs[0]))
        return outputs + term


class LoraBackbone(FrozenBackbone):
    """Its weights are the terms alone."""

    def __init__(self, frozen: FrozenBackbone, layers: LayerSizes, rank: int) -> None:
        super().__init__(frozen.encoder, frozen.linear_layers, frozen.out_channels)
        self._paths = list(layers)
        self.terms = nn.ModuleList(LowRank(*sizes, rank) for sizes in layers.values())

    def features(self, inputs: Tensor) -> Tensor:
        if inputs.ndim == 2:
            return inputs
        encoder = self.loaded_encoder(inputs.device)
        with _ENCODER_IN_USE, self.precision(inputs), ExitStack() as hooks:
            for path, term in zip(self._paths, self.terms.children(), strict=True):
                assert isinstance(term, LowRank)
                hooks.enter_context(encoder.get_submodule(path).register_forward_hook(term.add_to))
            features = encoder(inputs * 2 - 1).float()
        return functional.layer_norm(features, [self.out_channels])
