"""Options for learning features without labels."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.methods import Trait
from fedwild.tasks.cards import Need, TaskOptions

if TYPE_CHECKING:
    from fedwild.config.schema import Config
    from fedwild.data.readers.contract import Reader


class RepresentationOptions(TaskOptions):
    """Features, learnt without labels. Whatever labels the test images have only judge them."""

    module = "representation"
    is_pretraining = True
    metrics_sent = "how many {images} share a class with their neighbours under the {model}"

    neighbours: int = Field(default=10, ge=1, description="The k of k-NN.")

    def reader(self) -> "Reader":
        from fedwild.data.readers.labels import AnyImages

        return AnyImages()

    def meets(self) -> set[Need]:
        return {Need.IMAGES, Need.RESTYLING, Need.NO_LOSS}

    def objections(self, config: "Config") -> Iterator[str]:
        if not config.providers(Trait.IGNORES_LABELS):
            yield "task=representation has no loss of its own. Use recipe=byol or recipe=mocosfl."
