"""Options for the tasks that tell people apart."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import Need, TaskOptions

if TYPE_CHECKING:
    from fedwild.config.schema import Config
    from fedwild.data.reader import Reader


class IdentityOptions(TaskOptions):
    """Learns an embedding by a cosine margin against a head that each site keeps to itself."""

    margin: float = Field(
        default=0.4, ge=0, lt=1, description="How far the right person's cosine must lead."
    )
    scale: float = Field(default=30, gt=0, description="Multiplies the cosines in the loss.")

    def reader(self) -> "Reader":
        from fedwild.tasks.identities.reader import Identities

        return Identities()

    def has_classes(self) -> bool:
        return False

    def takes_encoder(self) -> bool:
        return True

    def meets(self) -> set[Need]:
        return {Need.IMAGES, Need.RESTYLING, Need.PEOPLE}

    def objections(self, config: "Config") -> Iterator[str]:
        if config.model.neck is None and "whitening" not in config.methods:
            yield f"The embedding of task={self.name} is the model's neck. Set model.neck=128."


class FaceOptions(IdentityOptions):
    """Whether two faces are one person's."""

    name = "face"
    implementation = "fedwild.tasks.identities.task:Verification"
    metrics_sent = "histograms of how alike the {model} finds pairs of {images}"


class ReIDOptions(IdentityOptions):
    """Finding a person again in another camera's images."""

    name = "reid"
    implementation = "fedwild.tasks.identities.task:Retrieval"
    metrics_sent = "summed ranks and precisions of the searches of the {model} among {images}"
