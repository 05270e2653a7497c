"""Sums the training images' values."""

from collections.abc import Callable
from typing import cast

from client_app.context import ClientMethod
from fedwild.messages.wire import Payload, scalars
from fedwild.methods.target_scale import STEP, TargetScaleOptions
from fedwild.tasks.whole_image import WholeImageTask


class TargetScaleClient(ClientMethod[TargetScaleOptions]):
    """Answers one step."""

    acts_in_training = False

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {STEP: self._sum}

    def _sum(self) -> Payload:
        values = cast(WholeImageTask, self.context.task).truths(self.context.images("train"))
        sums = {"values": values.sum(), "squares": values.square().sum()}
        return {"value_sums": scalars(images=len(values)) | sums}
