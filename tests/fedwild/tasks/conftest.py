import pytest
import torch

from fedwild.messages.wire import add_into
from fedwild.planning.compose import compose_config
from fedwild.training.task import Batch, load_task


@pytest.fixture
def task_of():
    def task_of(name, classes=(), *overrides):
        return load_task(compose_config([f"task={name}", *overrides]), classes)

    return task_of


@pytest.fixture
def merged():
    """Deal the images unevenly to three sites, and return the sum of the sites' metric states."""

    def merged(task, predictions, annotations, images=None):
        count = len(next(iter(predictions.values())))
        images = torch.zeros(count, 3, 1, 1) if images is None else images
        batch, total = Batch(images, torch.zeros(count), annotations), task.empty_metric_state()
        for rows in torch.arange(count).tensor_split([1, count // 3]):
            own = {name: each[rows] for name, each in predictions.items()}
            add_into(total, task.metric_state([(own, batch.rows(rows))]))
        assert task.support(total) == count
        return total

    return merged
