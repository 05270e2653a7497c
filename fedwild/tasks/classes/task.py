"""One label for each image."""

from torch import Tensor
from torch.nn import functional

from fedwild.config.schema import TaskOptions
from fedwild.messages.wire import Channel, scalars
from fedwild.training.task import Batch, Metrics, Predictions, Task, ratio
from models.network import Classifier, Forward, Network, Parts


class Classification(Task[TaskOptions]):
    """Cross-entropy and accuracy. One example moves the metric state by at most 1 in L2 norm."""

    @staticmethod
    def build_model(options: TaskOptions, name: str, parts: Parts, classes: int) -> Network:
        """Return a model that adds new layers to the backbone."""
        return Classifier(parts.backbone, classes, parts.neck)

    @property
    def headline(self) -> str:
        return "accuracy"

    def losses(self, model: Network, forward: Forward, batch: Batch) -> Tensor:
        return functional.cross_entropy(forward.outputs, batch.labels, reduction="none")

    def predict(self, model: Network, forward: Forward) -> Predictions:
        return {"probabilities": forward.outputs.softmax(dim=1)}

    def empty_metric_state(self) -> Channel:
        return scalars(right=0, wrong=0)

    def count(self, predictions: Predictions, batch: Batch) -> Channel:
        right = int((predictions["probabilities"].argmax(dim=1) == batch.labels).sum())
        return scalars(right=right, wrong=len(batch.labels) - right)

    def support(self, metric_state: Channel) -> int:
        return round(float(metric_state["right"] + metric_state["wrong"]))

    def metrics(self, metric_state: Channel) -> Metrics:
        return {
            "accuracy": ratio(metric_state["right"], metric_state["right"] + metric_state["wrong"])
        }
