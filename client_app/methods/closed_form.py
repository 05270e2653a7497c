"""Sums a site's frozen features, and scores the heads that were solved without them."""

from collections.abc import Callable

import torch
from torch import Tensor

from client_app.context import ClientMethod
from fedwild.messages.wire import Payload
from fedwild.methods.closed_form import SCORE_STEP, SUM_STEP, ClosedFormOptions
from fedwild.training.discriminant import feature_sums


class ClosedFormClient(ClientMethod[ClosedFormOptions]):
    """Where other domains can stand in for them, validation and calibration images join in."""

    acts_in_training = False

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {SUM_STEP: self._sum, SCORE_STEP: self._score}

    def _sum(self) -> Payload:
        context = self.context
        sums = feature_sums(*self._features(), context.model_spec.classes, context.min_images)
        return {"feature_sums": sums}

    def _score(self) -> Payload:
        (features, labels), heads = self._features(), self.context.inbox["heads"]["values"]
        said = (heads[:, :, :-1] @ features.T + heads[:, :, -1:]).argmax(dim=1)
        of_class = torch.nn.functional.one_hot(labels, heads.shape[1]).double()
        right = (said == labels).double() @ of_class
        return {"left_out_scores": {"images": of_class.sum(dim=0), "right": right}}

    def _features(self) -> tuple[Tensor, Tensor]:
        context = self.context
        joins_all = context.request.arguments["all_but_test"]
        splits = context.all_but_test() if joins_all else [context.images("train")]
        encoded = [context.encoded(each) for each in splits]
        labels = [torch.from_numpy(each.labels) for each in encoded]
        return torch.cat([each.features for each in encoded]), torch.cat(labels)
