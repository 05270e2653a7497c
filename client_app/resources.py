"""Measures what a site's device can do, on made-up images, and sums the site up for a plan."""

import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, cast, get_args

import psutil
import torch
from torch import Tensor

from client_app.context import SiteContext
from fedwild.config.schema import Trait
from fedwild.data.contract import Split
from fedwild.data.domain import CachedExamples, Site
from fedwild.data.outline import class_sizes, outline
from fedwild.errors import Refusal
from fedwild.levels import FULL_LEVEL, PRUNING_RATIOS
from fedwild.machine import usable_cores
from fedwild.messages.channels import MASK_FINGERPRINT, OBJECT_FINGERPRINT
from fedwild.messages.wire import Channel, scalars
from fedwild.model_spec import ModelSpec
from fedwild.tasks.maps.listing import mask_values_of
from fedwild.tasks.mask_values import values_channel
from fedwild.tasks.object_sizes import object_size
from fedwild.tasks.volumes.fingerprint import fingerprint_of

MEGABYTE = 2**20
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
NOMINAL_CLASSES = 10
TIMED_STEPS = 2
# Received bytes, decoded weights, the model, its gradients and momentum, and the reply twice.
COPIES_OF_WEIGHTS = 7


def fingerprint(context: SiteContext) -> Channel:
    """Return what a plan's rules use, and nothing else."""
    data, matrix, seconds = context.site.data, torch.ones(512, 512, device=context.device), []
    for _ in range(8):
        started = time.perf_counter()
        float((matrix @ matrix)[0, 0])  # Reading the result makes a GPU finish.
        seconds.append(time.perf_counter() - started)
    return (
        _of_volumes(context)
        | _of_objects(context)
        | scalars(
            images=sum(map(data.count, get_args(Split))),
            side=data.median_side(),
            has_gpu=matrix.is_cuda,
            gigaflops=2 * len(matrix) ** 3 / min(seconds) / 1e9,
        )
    )


def _of_objects(context: SiteContext) -> Channel:
    if (own := context.task.options.fingerprint) not in (OBJECT_FINGERPRINT, MASK_FINGERPRINT):
        return {}
    data = context.site.data  # The run may have no classes yet.
    images = data.examples("train", data.classes)
    sizes = scalars(object_size=object_size(images, data.classes, context.min_images))
    if own is OBJECT_FINGERPRINT:
        return sizes
    values = mask_values_of(cast(CachedExamples, images).entries())
    return sizes | values_channel(values.items(), context.site.class_names())


def _of_volumes(context: SiteContext) -> Channel:
    if not context.task.input.is_volume:
        return {}
    # The run may have no classes yet, and no test scan may shape a plan.
    site = context.site
    return fingerprint_of(site.data.without_labels(), site.class_names(), context.min_images)


def survey(context: SiteContext) -> Channel:
    """Return what `fedwild inspect --superlink` shows. Secure sums hide the classes' sizes."""
    data = cast(Site, context.site.data)
    sizes = torch.from_numpy(class_sizes(data, context.request.classes, context.min_images))
    is_hidden = context.config.providers(Trait.MASKS_SUMS)
    images, policy = data.without_labels(), context.site.policy
    by = [policy.reports_by(k) and any(images.column(k)) for k in context.config.report.by]
    lists = {"per_class": sizes * (not is_hidden), "columns": torch.tensor(by, dtype=torch.float64)}
    return scalars(**outline(data)) | lists


def measure_device(context: SiteContext) -> dict[str, Any]:
    """Return the profile's level, memory, cores, and speed at each level that the run may use."""
    config, device = context.config, context.site.policy.device
    memory_mb = min(filter(None, [device.memory_mb, _machine_megabytes()]))
    free_mb = memory_mb - psutil.Process().memory_info().rss / MEGABYTE
    levels = list(PRUNING_RATIOS) if config.providers(Trait.PRUNES) else [FULL_LEVEL]
    usable = [level for level in levels if level >= device.level]
    if not config.providers(Trait.WITHHOLDS_FULL_MODEL):
        _require_memory(context, FULL_LEVEL, free_mb, "Use recipe=edge, or a smaller model.")
        measured = {FULL_LEVEL, *usable}
    else:
        _require_memory(context, usable[-1], free_mb, "Use a smaller model or train.batch_size.")
        usable = [level for level in usable if training_megabytes(context, level) <= free_mb]
        measured = set(usable)
    return {
        "level": usable[0],
        "memory_mb": memory_mb,
        "cores": usable_cores(),
        "speeds": {level: _images_per_second(context, level) for level in sorted(measured)},
    }


def training_megabytes(context: SiteContext, level: int) -> float:
    """Estimate a training step's memory, without allocating it."""
    model = _stand_in(context, level).skeleton().to("meta")
    saved = 0

    def count(tensor: Tensor) -> Tensor:
        nonlocal saved
        saved += 0 if isinstance(tensor, torch.nn.Parameter) else tensor.nbytes
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        model(_images(context, torch.device("meta")))
    weights = sum(parameter.nbytes for parameter in model.parameters())
    return (COPIES_OF_WEIGHTS * weights + saved) / MEGABYTE


def _machine_megabytes() -> int:
    """Return the machine's memory or, in a container with a limit, that."""
    total = psutil.virtual_memory().total
    limit = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else "max"
    return min(total, int(limit) if limit.isdigit() else total) // MEGABYTE


def _require_memory(context: SiteContext, level: int, free_mb: float, remedy: str) -> None:
    if (needed := training_megabytes(context, level)) > free_mb:
        raise Refusal(
            f"Training needs about {math.ceil(needed)} MB, and its memory budget leaves "
            f"{max(0, int(free_mb))} MB. {remedy}"
        )


def _images_per_second(context: SiteContext, level: int) -> float:
    model = _stand_in(context, level).stand_in().to(context.device)
    images = _images(context, context.device)
    seconds = []
    for _ in range(1 + TIMED_STEPS):
        started = time.perf_counter()
        model(images).outputs.sum().backward()
        if images.is_cuda:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return len(images) * TIMED_STEPS / sum(seconds[1:])


def _stand_in(context: SiteContext, level: int) -> ModelSpec:
    """Return a model that costs what the pruned one does. A pretrained one has no other width."""
    options = context.config.model
    width = options.width * math.sqrt(1 - PRUNING_RATIOS[level])
    change = {"level": max(level, options.level)} if options.resolved else {"width": width}
    narrow = options.model_copy(update=change)
    return replace(context.model_spec, options=narrow, classes=NOMINAL_CLASSES)


def _images(context: SiteContext, device: torch.device) -> Tensor:
    spec, count = context.model_spec.input, max(2, context.config.train.batch_size)
    if (encoder := context.config.model.frozen_encoder) and not context.config.caches_maps:
        return torch.ones(count, encoder.features, device=device)
    if spec.is_volume:
        return torch.ones(count, spec.channels, *spec.shape, device=device)
    return torch.ones(count, spec.side, spec.side, spec.channels, device=device).permute(0, 3, 1, 2)
