"""TARGET's options."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need, Trait
from fedwild.methods import lacks_batch_norm

if TYPE_CHECKING:
    from fedwild.config.schema import Config


class TARGETOptions(MethodOptions):
    """Keeps earlier classes by distillation, on images that the server makes from the old model.

    No site's image is stored or sent. The made images show what that model already held.
    """

    source = "Zhang et al., TARGET, ICCV 2023"
    task_needs = (Need.LABELS, Need.IMAGES)
    order = 40
    neutral = {"weight": 0}

    weight: float = Field(default=2.0, ge=0, description="Of the distillation loss.")
    temperature: float = Field(default=2.0, gt=0, description="Softens the old model's answers.")
    images: int = Field(default=1024, ge=2, description="Made for a stage, and sent each round.")
    steps: int = Field(default=10, ge=1, description="The generator's steps for each batch.")
    statistics_weight: float = Field(
        default=1.0, ge=0, description="Holds made images to the old model's BatchNorm statistics."
    )
    boundary_weight: float = Field(
        default=0.5, ge=0, description="Favours images on which a student disagrees with it."
    )

    def provides(self) -> set[Trait]:
        return {Trait.REPLACES_STEP}

    def conflicts(self) -> dict[Trait, str]:
        return {Trait.PERSONALISES: "the old model's answers are those of the shared layers"}

    def objections(self, config: "Config") -> Iterator[str]:
        if not config.providers(Trait.LEARNS_NEW_CLASSES):
            yield "target acts between the stages of continual. Add methods=[continual]."
        yield from lacks_batch_norm("target", config)
