"""Options for 8-bit messages."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fedwild.config.schema import MethodOptions, Trait

if TYPE_CHECKING:
    from fedwild.config.schema import Config


class QuantiseOptions(MethodOptions):
    """Sends the model, and each site's change to it, in 8 bits: a quarter of a round's bytes.

    The server's own copy stays in float32, so that small changes add up.
    """

    source = "Reisizadeh et al., FedPAQ, AISTATS 2020"
    order = 0

    def conflicts(self) -> dict[Trait, str]:
        return {
            Trait.MASKS_SUMS: "masked sums have their own, wider numbers",
            Trait.PERSONALISES: "a site's change must be to the model that it was sent",
        }

    def objections(self, config: "Config") -> Iterator[str]:
        if config.providers(Trait.PRUNES) and not config.providers(Trait.WITHHOLDS_FULL_MODEL):
            yield (
                "quantise needs a site to return the layers that it was sent. Use recipe=edge, "
                "which prunes at the server, or add without=[dapperfl]."
            )
