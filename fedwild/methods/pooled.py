"""Options for ceiling: all data in one place."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fedwild.config.schema import MethodOptions, Trait

if TYPE_CHECKING:
    from fedwild.config.schema import Config


class PooledOptions(MethodOptions):
    """Trains on all sites' images in one place: what federating gives up. Simulation only."""

    needs_whole_step = False
    implies = {"data.pool": True}

    def conflicts(self) -> dict[Trait, str]:
        return {Trait.MASKS_SUMS: "one site's sum hides nothing"}

    def objections(self, config: "Config") -> Iterator[str]:
        if not config.data.pool:
            yield "pooled needs data.pool=true. Set it, or add without=[pooled]."
