"""Group DRO's card."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from fedwild.channels import ChannelSpec
from fedwild.methods import MethodCard, Trait

if TYPE_CHECKING:
    from fedwild.config.schema import Config


class Card(MethodCard):
    """Gives more weight to the groups of sites that the global model serves worst."""

    source = "Sagawa et al., Distributionally Robust Neural Networks, ICLR 2020"
    order = 10

    groups: Literal["auto", "domains", "descriptors", "sites"] = Field(
        default="auto",
        description="`auto`: the declared domains, if every site has one and they differ; else "
        "those found by `dp_descriptors`, if it is on; else sites.",
    )
    step_size: float = Field(default=0.1, ge=0, description="How fast weight follows loss.")
    size_share: float = Field(
        default=0.1,
        ge=0,
        le=1,
        description="The share of weight given by size, since noisy labels attract the rest.",
    )
    max_loss: float = Field(
        default=5.0,
        gt=0,
        description="Each image's loss is capped here, which bounds a site's pull.",
    )

    def provides(self) -> set[Trait]:
        return {Trait.WEIGHS_SITES}

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = "the shared model's average loss on the site's training images"
        # The entries are sums of an image's share of `max_loss`, and of the rest of it.
        return (ChannelSpec("loss", description, "train", sensitivity=1.0, counts=("*",)),)

    def objections(self, config: "Config") -> Iterator[str]:
        for other in config.providers(Trait.WITHHOLDS_FULL_MODEL):
            yield (
                f"group_dro needs the full model's loss at every site, or weight follows weak "
                f"hardware, but {other}.prune_at=server keeps that model from weak sites. "
                "Use recipe=edge, or add without=[group_dro]."
            )
        if self.groups == "descriptors" and not config.providers(Trait.FINDS_DOMAINS):
            yield (
                "group_dro.groups=descriptors needs descriptors to group sites by. "
                "Add methods=[dp_descriptors], or set group_dro.groups=sites."
            )
