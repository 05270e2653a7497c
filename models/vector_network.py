"""A model whose outputs are numbers for the whole image, and no logits."""

from torch import Tensor, nn

from models.network import Classifier, Network, Parts

PROJECTOR_HIDDEN = 256
PROJECTION = 64


class VectorNetwork(Classifier):
    """A classifier's layers under the same names. With no outputs it has no head."""

    def __init__(self, parts: Parts, outputs: int | None) -> None:
        super().__init__(parts.backbone, outputs or 1, parts.neck)
        self.classes = 0
        if outputs is None:
            self.head = nn.Identity()

    def draws(self, latents: Tensor) -> Tensor:
        return Network.draws(self, latents)


def projector(inputs: int) -> nn.Module:
    """Return the two layers on which self-supervised losses are taken."""
    return nn.Sequential(
        nn.Linear(inputs, PROJECTOR_HIDDEN, bias=False),
        nn.BatchNorm1d(PROJECTOR_HIDDEN),
        nn.ReLU(),
        nn.Linear(PROJECTOR_HIDDEN, PROJECTION),
    )
