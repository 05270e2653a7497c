"""Sums the sites' histograms, and collects each one's distance from the rest."""

from fedwild.messages.wire import scalars
from fedwild.methods.sliced_wasserstein import COMPARE_STEP, COUNT_STEP, SlicedWassersteinOptions
from fedwild.model_spec import ModelSpec
from fedwild.privacy.projections import empty_histograms
from strategies.contracts import Federation, Query, Release, Stage


class DistancesToTheRest(Stage):
    """The server learns the total histograms, and one exact number from each site."""

    def release(self, federation: Federation, release: Release) -> None:
        count = Query(COUNT_STEP, expect={"projections": {"counts": empty_histograms()}})
        total = federation.total(count, federation.members())
        compare = Query(COMPARE_STEP, {"distance": scalars(value=0)}, Query.to_all(total.sums))
        replies = federation.each(compare, total.sites)
        release.findings.setdefault("shift", {})["sliced_wasserstein"] = {
            "value": {name: float(reply["distance"]["value"]) for name, reply in replies.items()},
            "privacy": "secure_sum",
        }


def stages(options: SlicedWassersteinOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [DistancesToTheRest()]
