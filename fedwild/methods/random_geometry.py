"""Options for random flips, turns, zooms and crops."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need, Trait
from fedwild.config.sections import OF_ONE_SIZE

if TYPE_CHECKING:
    from fedwild.config.schema import Config


class RandomGeometryOptions(MethodOptions):
    """Flips, turns, zooms and crops each image. Its boxes, masks, joints and normals follow.

    A point cloud is moved in x and y, about its upright axis.
    """

    needs_whole_step = False
    order = 28  # Before the changes of colour, which are cheaper on a crop.
    neutral = {"flip": False, "zoom": 0, "shift": 0}

    flip: bool = Field(default=True, description="Mirror half of the images, left to right.")
    quarter_turns: bool = Field(
        default=False, description="Turn by any right angle: for microscopes, and views from above."
    )
    rotation: float = Field(default=0, ge=0, le=180, description="The largest turn, in degrees.")
    zoom: float = Field(default=0.2, ge=0, le=1, description="The bound of the log of the zoom.")
    shift: float = Field(
        default=0.05,
        ge=0,
        le=0.5,
        description="How far the view may pass the image's edge, as a share of its side.",
    )
    crop: int | None = Field(
        default=None,
        ge=8,
        description="Train on windows of this many pixels, which is quicker. Unset: whole images.",
    )
    crops: int = Field(
        default=1, ge=1, le=64, description="How many such windows a step takes of each image."
    )
    views: int | None = Field(
        default=None,
        ge=1,
        description="Each image has only this many views, itself included, so that a frozen "
        "encoder sees each once. Unset: a new view every time.",
    )

    def provides(self) -> set[Trait]:
        traits = {
            Trait.TRAINS_ON_WINDOWS: self.crop,
            Trait.COUPLES_EXAMPLES: self.crops > 1,
            Trait.REPEATS_VIEWS: self.views,
        }
        return {Trait.CHANGES_PIXELS, *(trait for trait, holds in traits.items() if holds)}

    def needs(self) -> set[Need]:
        return {Need.IMAGES} if self.crop else set()

    def objections(self, config: "Config") -> Iterator[str]:
        if self.crop and self.crop > config.data.image_size:
            yield (
                f"random_geometry.crop={self.crop} is larger than the images. "
                f"Lower it, or raise data.image_size from {config.data.image_size}."
            )
        if self.crop and (self.views or config.model.is_frozen):
            yield (
                "random_geometry.crop needs ever new views and an encoder that trains. Unset it, "
                "or set random_geometry.views=null model.frozen=false."
            )
        if self.crop and (name := config.model.backbone_name) in OF_ONE_SIZE:
            yield f"model={name} takes images of one size only. Set random_geometry.crop=null."
