"""Options for classification, and for learning features without labels."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import Need, TaskOptions, Trait

if TYPE_CHECKING:
    from fedwild.config.schema import Config
    from fedwild.data.reader import Reader


class ClassificationOptions(TaskOptions):
    """One label for each image."""

    name = "classification"
    implementation = "fedwild.tasks.classes.task:Classification"

    def reader(self) -> "Reader":
        from fedwild.tasks.classes.reader import LabelledImages

        return LabelledImages()

    def meets(self) -> set[Need]:
        return {Need.LABELS, Need.WHOLE_IMAGE, Need.IMAGES, Need.RESTYLING, Need.PLAIN_LOSS}


class RepresentationOptions(TaskOptions):
    """Features, learnt without labels. Whatever labels the test images have only judge them."""

    name = "representation"
    implementation = "fedwild.tasks.classes.representation:Representation"
    is_pretraining = True
    metrics_sent = "how many {images} share a class with their neighbours under the {model}"

    neighbours: int = Field(default=10, ge=1, description="The k of k-NN.")

    def reader(self) -> "Reader":
        from fedwild.tasks.classes.reader import AnyImages

        return AnyImages()

    def meets(self) -> set[Need]:
        return {Need.IMAGES, Need.RESTYLING, Need.NO_LOSS}

    def objections(self, config: "Config") -> Iterator[str]:
        if not config.providers(Trait.IGNORES_LABELS):
            yield "task=representation has no loss of its own. Use recipe=byol or recipe=mocosfl."
