"""FedBN's options."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fedwild.methods import PersonalOptions, lacks_batch_norm

if TYPE_CHECKING:
    from fedwild.config.schema import Config


class FedBNOptions(PersonalOptions):
    """Each site keeps its own BatchNorm layers, which never leave it.

    The shared model's stay as they began. `bn_recalibration` gives them statistics at the end,
    without which that model is of no use to a new site.
    """

    source = "Li et al., FedBN, ICLR 2021"
    order = 4

    def objections(self, config: "Config") -> Iterator[str]:
        yield from super().objections(config)
        yield from lacks_batch_norm("fedbn", config)
