"""Options for floor: no federation at all."""

from pydantic import Field

from fedwild.config.schema import MethodOptions, Trait
from fedwild.messages.protocol import Name


class LocalOnlyOptions(MethodOptions):
    """One site trains alone, and all score its model: the floor that a federation must beat."""

    needs_whole_step = False
    order = 0

    site: Name | None = Field(
        default=None, description="The site that trains. Unset: each seed takes the next site."
    )

    def conflicts(self) -> dict[Trait, str]:
        return {Trait.MASKS_SUMS: "one site's sum hides nothing"}
