"""Options for sliced Wasserstein distance between sites."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fedwild.config.schema import MethodOptions, Need, Trait
from fedwild.messages.channels import ChannelSpec

if TYPE_CHECKING:
    from fedwild.config.schema import Config

COUNT_STEP = "sliced_wasserstein.count"
COMPARE_STEP = "sliced_wasserstein.compare"


class SlicedWassersteinOptions(MethodOptions):
    """Each site measures how far its images lie from all the others', from a secure sum."""

    task_needs = (Need.IMAGES,)
    neutral = {}
    needs_whole_step = False
    order = 85

    def sends(self) -> tuple[ChannelSpec, ...]:
        histograms = "histograms of how the site's images look"
        distance = "one number: how unlike the other sites' images its own are"
        return (
            ChannelSpec("projections", histograms, COUNT_STEP, summed=True, counts=("*",)),
            ChannelSpec("distance", distance, COMPARE_STEP, counts=("*",)),
        )

    def objections(self, config: "Config") -> Iterator[str]:
        if not config.providers(Trait.MASKS_SUMS):
            yield "sliced_wasserstein would show each site's histograms. Add methods=[secure_sum]."
