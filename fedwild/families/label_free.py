"""What the cards of the methods under which sites never read a training label have in common."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fedwild.families.views import ViewCard
from fedwild.methods import Trait
from fedwild.tasks.cards import Need

if TYPE_CHECKING:
    from fedwild.config.schema import Config


class LabelFreeCard(ViewCard):
    """Trains on all of a site's images, labelled or not."""

    def provides(self) -> set[Trait]:
        return super().provides() | {Trait.USES_UNLABELLED, Trait.IGNORES_LABELS}

    def conflicts(self) -> dict[Trait, str]:
        return {
            Trait.WEIGHS_SITES: "sites have no labels to measure a loss by",
            Trait.REPLACES_STEP: "it has its own way to make a batch",
        }

    def objections(self, config: "Config") -> Iterator[str]:
        for name, card in config.methods.items():
            if card is not self and card.needs_whole_step and Need.LABELS in card.needs():
                yield f"{name} needs labels at the sites, and {self.halves()} reads none. Drop one."
