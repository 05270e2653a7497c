"""What a training step and an upload of ResNet-10 cost at each device level, against level 1.

Exits with 1 if level 5 takes over 0.33 of the time or 0.23 of the bytes. Use a quiet machine.
"""

import sys
import time
from collections.abc import Callable
from statistics import median

import torch
from torch.nn import functional

from fedwild.config.sections import ModelOptions, TrainOptions
from fedwild.data.options import InputSpec
from fedwild.levels import PRUNING_RATIOS
from fedwild.messages import wire
from fedwild.messages.wire import Channel, weights_of
from fedwild.model_spec import ModelSpec
from fedwild.tasks.classes.options import ClassificationOptions as Classes
from fedwild.text import table
from fedwild.training.trainer import speed_up
from models.pruning import slice_weights, strongest_channels

MODEL_SPEC = ModelSpec(Classes(), ModelOptions(name="resnet10", neck=None), InputSpec((32, 32)), 10)
BATCH_SIZE, REPEATS = 64, 7
CPU = torch.device("cpu")


def timed_step(weights: Channel) -> Callable[[], float]:
    """Return a function that takes one SGD step, and returns its seconds."""
    model = MODEL_SPEC.loaded(weights, CPU)
    speed_up(model, TrainOptions(), CPU)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    images = torch.rand(BATCH_SIZE, 32, 32, 3).permute(0, 3, 1, 2)
    labels = torch.randint(10, (BATCH_SIZE,))

    def step() -> float:
        started = time.perf_counter()
        optimizer.zero_grad()
        functional.cross_entropy(model(images).outputs, labels).backward()
        optimizer.step()
        return time.perf_counter() - started

    step()
    return step


def main() -> None:
    torch.set_num_threads(1)
    full, plan = weights_of(MODEL_SPEC.initialised(0)), MODEL_SPEC.plan()
    steps, sizes = {}, {}
    for level, ratio in PRUNING_RATIOS.items():
        kept = strongest_channels(plan, full, ratio)
        weights = slice_weights(plan, full, kept)
        steps[level] = timed_step(weights)
        sizes[level] = len(wire.encode({"weights": weights} | ({"kept": kept} if ratio else {})))
    # The levels take turns, so that a change in the machine's load falls on all of them.
    laps = [{level: step() for level, step in steps.items()} for _ in range(REPEATS)]
    times = {level: median(lap[level] / lap[1] for lap in laps) for level in steps}
    rows = [[n, PRUNING_RATIOS[n], f"{times[n]:.2f}", f"{sizes[n] / sizes[1]:.3f}"] for n in steps]
    print(*table(["Level", "Pruned", "Step time", "Upload"], rows), sep="\n")
    sys.exit(times[5] > 0.33 or sizes[5] / sizes[1] > 0.23)


if __name__ == "__main__":
    main()
