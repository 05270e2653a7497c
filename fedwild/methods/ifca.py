"""IFCA's options."""

from pydantic import Field

from fedwild.config.schema import Trait
from fedwild.messages.channels import ChannelSpec
from fedwild.methods import PersonalOptions


class IFCAOptions(PersonalOptions):
    """Trains a model for each cluster of sites. A site joins the one whose model serves it best.

    The clusters begin as groups of sites whose first updates point the same way. The run's own
    model is that of the largest cluster.
    """

    source = "Ghosh et al., An Efficient Framework for Clustered FL, NeurIPS 2020"
    order = 2
    neutral = {"clusters": 1}

    clusters: int = Field(default=2, ge=1, le=32, description="A site is sent every one's model.")
    settling_rounds: int = Field(
        default=3, ge=1, description="Rounds that the first groups train before a site may move."
    )

    def provides(self) -> set[Trait]:
        return super().provides() | {Trait.COUPLES_EXAMPLES}

    def sends(self) -> tuple[ChannelSpec, ...]:
        return (ChannelSpec("cluster", "which model suits the site best", "train", counts=("*",)),)

    def conflicts(self) -> dict[Trait, str]:
        one_model = "that keeps one model, and this has several"
        return super().conflicts() | {
            Trait.MASKS_SUMS: "it must see whose update belongs to which cluster",
            Trait.PRUNES: "a site must run every cluster's full model",
            Trait.RANKS_UPDATES: one_model,
            Trait.OPTIMISES_AT_SERVER: one_model,
            Trait.ORDERS_ROUND: one_model,
            Trait.ROUTES_TARGETS: one_model,
            Trait.LEARNS_NEW_CLASSES: one_model,
        }
