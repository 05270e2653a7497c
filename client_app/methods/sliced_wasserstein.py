"""Counts projections of the site's pixel features, then compares them with the others' total."""

from collections.abc import Callable

from torch import Tensor

from client_app.context import ClientMethod
from fedwild.messages.wire import Payload, scalars
from fedwild.methods.sliced_wasserstein import COMPARE_STEP, COUNT_STEP, SlicedWassersteinOptions
from fedwild.privacy.projections import empty_histograms, projection_histograms, sliced_distances
from fedwild.privacy.public_features import pixel_features
from fedwild.training.task import batches


class SlicedWassersteinClient(ClientMethod[SlicedWassersteinOptions]):
    """Answers two steps."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {
            COUNT_STEP: lambda: {"projections": {"counts": self._own()}},
            COMPARE_STEP: self._compare,
        }

    def _compare(self) -> Payload:
        own = self._own()
        others = self.context.inbox["projections"]["counts"].round() - own
        return {"distance": scalars(value=float(sliced_distances(own, others).mean()))}

    def _own(self) -> Tensor:
        counts = empty_histograms()
        for batch in batches(self.context.task, self.context.images("train"), self.context.device):
            counts += projection_histograms(pixel_features(batch.images).cpu())
        return counts
