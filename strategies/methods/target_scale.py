"""Gives a regression's model the mean and the spread of all sites' values."""

from typing import cast

from fedwild.messages.wire import Channel, scalars
from fedwild.methods.target_scale import STEP, TargetScaleOptions
from fedwild.model_spec import ModelSpec
from fedwild.tasks.whole_image import WholeImageTask
from strategies.contracts import Federation, Query, Stage


class TargetScale(Stage):
    """A model that was inherited keeps its answers in the new units."""

    def prepare(self, federation: Federation, weights: Channel) -> Channel:
        if "value_sums" in self.state:
            return weights
        query = Query(STEP, {"value_sums": scalars(images=0, values=0, squares=0)})
        self.state |= federation.total(query, federation.members()).sums
        sums = self.state["value_sums"]
        mean = sums["values"] / sums["images"]
        spread = (sums["squares"] / sums["images"] - mean**2).clamp_min(1e-18).sqrt()
        scaled = weights | {"centre": mean.float()[None], "spread": spread.float()[None]}
        if not federation.config.start_from:
            return scaled
        solver = cast(WholeImageTask, federation.task).solver
        return solver.with_head(scaled, solver.head_in(weights))


def stages(options: TargetScaleOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [TargetScale()]
