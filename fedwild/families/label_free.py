"""What the options of the methods under which sites never read a training label have in common."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fedwild.families.views import ViewOptions
from fedwild.methods import Trait
from fedwild.tasks.cards import Need

if TYPE_CHECKING:
    from fedwild.config.schema import Config


class LabelFreeOptions(ViewOptions):
    """Trains on all of a site's images, labelled or not."""

    def provides(self) -> set[Trait]:
        return super().provides() | {Trait.USES_UNLABELLED, Trait.IGNORES_LABELS}

    def conflicts(self) -> dict[Trait, str]:
        return {
            Trait.WEIGHS_SITES: "sites have no labels to measure a loss by",
            Trait.REPLACES_STEP: "it has its own way to make a batch",
        }

    def objections(self, config: "Config") -> Iterator[str]:
        for name, method in config.methods.items():
            if method is not self and method.needs_whole_step and Need.LABELS in method.needs():
                yield f"{name} needs labels at the sites, and {self.module_name()} reads none. Drop one."
