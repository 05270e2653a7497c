"""What the options of the tasks that tell people apart have in common."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.tasks.cards import Need, TaskOptions

if TYPE_CHECKING:
    from fedwild.config.schema import Config
    from fedwild.data.readers.contract import Reader


class IdentityOptions(TaskOptions):
    """Learns an embedding by a cosine margin against a head that each site keeps to itself."""

    margin: float = Field(
        default=0.4, ge=0, lt=1, description="How far the right person's cosine must lead."
    )
    scale: float = Field(default=30, gt=0, description="Multiplies the cosines in the loss.")

    def reader(self) -> "Reader":
        from fedwild.data.readers.identities import Identities

        return Identities()

    def has_classes(self) -> bool:
        return False

    def meets(self) -> set[Need]:
        return {Need.IMAGES, Need.RESTYLING}

    def objections(self, config: "Config") -> Iterator[str]:
        if config.model.neck is None:
            yield f"The embedding of task={self.name()} is the model's neck. Set model.neck=128."
