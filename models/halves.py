"""A network cut in two within its backbone. Both halves keep their weights' names."""

from torch import Tensor, nn

from models.network import Backbone, Network


class Front(nn.Module):
    """The backbone's first layers, from RGB images in [0, 1]."""

    def __init__(self, model: Network, layers: int) -> None:
        super().__init__()
        self.backbone = nn.Sequential(*list(model.backbone)[:layers])

    def forward(self, images: Tensor) -> Tensor:
        activations: Tensor = self.backbone(images * 2 - 1)
        return activations


class _Rest(Backbone):
    def features(self, inputs: Tensor) -> Tensor:
        maps: Tensor = self(inputs)
        return maps.mean(dim=(2, 3)) if maps.ndim == 4 else maps


def block_ends(model: Network) -> list[int]:
    """Return where the backbone can be cut: after each ReLU, and after each residual block."""
    layers = enumerate(model.backbone, start=1)
    return [
        end for end, layer in layers if isinstance(layer, nn.ReLU) or hasattr(layer, "shortcut")
    ]


def remove_front(model: Network, layers: int) -> None:
    """Make the model take what its `Front` gives."""
    rest = [*(nn.Identity() for _ in range(layers)), *list(model.backbone)[layers:]]
    model.backbone = _Rest(*rest, out_channels=model.backbone.out_channels)
