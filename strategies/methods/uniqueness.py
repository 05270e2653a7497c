"""Weighs sites by their distance to the rest."""

import statistics
from collections.abc import Sequence

from fedwild.documents import Notes
from fedwild.messages.protocol import Participant
from fedwild.messages.wire import Payload, scalars
from fedwild.methods.uniqueness import UniquenessOptions
from fedwild.model_spec import ModelSpec
from fedwild.training.sketches import empty_sums
from strategies.aggregation import Weigh
from strategies.contracts import RoundResult, Stage
from strategies.sharing import Pool


class PooledSketches(Pool):
    """The total lets each site work out its distance to the others."""


class UniquenessWeights(Weigh):
    """Uses each site's latest distance. A site without one counts as average."""

    def __init__(self, options: UniquenessOptions) -> None:
        super().__init__()
        self._options = options

    def shares(self, sites: Sequence[Participant]) -> dict[str, float]:
        by_size, mix = super().shares(sites), self._options.size_share
        stored = self.state.get("distances", {})
        known = {name: float(stored[name]) for name in by_size if name in stored}
        if not any(known.values()):
            return by_size
        mean = statistics.fmean(known.values())
        raised = {
            name: share * (1 + min(known.get(name, mean) / mean, self._options.cap))
            for name, share in by_size.items()
        }
        total = sum(raised.values())
        return {name: (1 - mix) * raised[name] / total + mix * by_size[name] for name in by_size}

    def reports(self) -> Payload:
        return {"uniqueness": scalars(distance=0)}

    def observe(self, sites: Sequence[Participant], result: RoundResult) -> Notes:
        distances = {
            name: report["uniqueness"]["distance"]
            for name, report in result.reports.items()
            if "uniqueness" in report
        }
        self.state.setdefault("distances", {}).update(distances)
        return {"uniqueness": {name: float(each) for name, each in distances.items()}}


def stages(options: UniquenessOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    template = empty_sums(1, 2 * options.frequencies)
    return [PooledSketches("uniqueness_sketch", template), UniquenessWeights(options)]
