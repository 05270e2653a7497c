"""FedRep's options."""

from pydantic import Field

from fedwild.config.schema import Need, Trait
from fedwild.methods import PersonalOptions


class FedRepOptions(PersonalOptions):
    """Sites share the encoder, and train it through heads of their own, which never leave.

    A shared head is trained on the same latents, for sites that took no part. It does not shape
    the encoder.
    """

    source = "Collins et al., Exploiting Shared Representations, ICML 2021"
    task_needs = (Need.LABELS,)
    order = 5

    head_epochs: int = Field(
        default=5, ge=1, description="Passes over the frozen encoder's latents, in each round."
    )
    head_lr: float = Field(default=0.01, gt=0, description="The learning rate of those passes.")

    def provides(self) -> set[Trait]:
        own = {Trait.REPLACES_HEAD, Trait.SHARES_LATENTS, Trait.COUPLES_EXAMPLES}
        return super().provides() | own

    def conflicts(self) -> dict[Trait, str]:
        return super().conflicts() | {Trait.USES_UNLABELLED: "only labels reach a site's own head"}
