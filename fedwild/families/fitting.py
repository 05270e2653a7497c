"""What the options of the methods that give each site a model of its own have in common."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.methods import MethodOptions, Trait

if TYPE_CHECKING:
    from fedwild.config.schema import Config

NOT_BOUNDED = "one image could change every answer of the site's model, which no noise covers"


class PersonalOptions(MethodOptions):
    """Each training site ends with its own model, in its state folder."""

    def provides(self) -> set[Trait]:
        return {Trait.PERSONALISES}

    def conflicts(self) -> dict[Trait, str]:
        return {
            Trait.NOISES_STATISTICS: NOT_BOUNDED,
            Trait.WITHHOLDS_FULL_MODEL: "a site's own model is of full size",
            Trait.IGNORES_LABELS: "it needs the site's labels",
        }

    def objections(self, config: "Config") -> Iterator[str]:
        for name, method in config.methods.items():
            if method.trainings() > 1:
                yield f"{self.module_name()} fits one model, and {name} has several. Drop one of them."


class AdaptingOptions(MethodOptions):
    """Acts on unlabelled test images: at the sites, and in `predict` and `evaluate`."""

    prior: float = Field(
        default=16, ge=0, description="How many test images the trained statistics count as."
    )

    def provides(self) -> set[Trait]:
        return {Trait.ADAPTS}

    def conflicts(self) -> dict[Trait, str]:
        return {Trait.NOISES_STATISTICS: NOT_BOUNDED}

    def objections(self, config: "Config") -> Iterator[str]:
        yield from lacks_batch_norm(self.module_name(), config)


def lacks_batch_norm(method: str, config: "Config") -> Iterator[str]:
    """Yield an objection if the config shows that the model trains no BatchNorm layer."""
    if config.model.norm != "batch" or config.model.is_frozen:
        yield (
            f"{method} works on BatchNorm layers. Use model.norm=batch and no frozen encoder, or "
            f"add without=[{method}]."
        )
