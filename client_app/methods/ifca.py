"""IFCA at a site (Ghosh et al., 2020): takes the model with the lowest loss."""

import torch

from client_app.context import ClientMethod
from fedwild.messages.wire import Channel, Payload, unnest
from fedwild.methods.ifca import IFCAOptions
from fedwild.training.task import infer
from fedwild.training.trainer import Trainer


class IFCAClient(ClientMethod[IFCAOptions]):
    """Until the clusters have settled, the server names the site's own, or sends that alone."""

    def adopt(self, weights: Channel) -> Channel:
        inbox = self.context.inbox
        if "others" not in inbox:
            self._cluster = int(inbox["cluster"]["index"]) if "cluster" in inbox else 0
            return weights
        models = {
            index: model
            for index in range(self.options.clusters)
            if (model := unnest(inbox["others"], f"cluster-{index}"))
        }
        if len(models) == 1:
            [self._cluster] = models
        else:
            self._cluster = min(models, key=lambda index: self._loss(models[index]))
        return models[self._cluster]

    def export(self, trainer: Trainer) -> Payload:
        return {"cluster": {"index": torch.tensor(self._cluster)}}

    def _loss(self, weights: Channel) -> float:
        context = self.context
        model = context.model_spec.loaded(weights, context.device)
        losses = infer(model, context.task, context.examples("train")).losses
        return float(losses.mean().nan_to_num(torch.inf))
