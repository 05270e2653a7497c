"""Fits a finished model of boxes or masks to one site: its decoder, and its margin."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from fedwild.data.cache import cache_root
from fedwild.data.contract import Examples
from fedwild.data.domain import CachedExamples, Selected
from fedwild.documents import Notes
from fedwild.encoders.patch_maps import remember_maps
from fedwild.machine import prepare_device
from fedwild.messages.wire import Payload, weights_of
from fedwild.methods.calibration import calibration_options
from fedwild.methods.random_geometry import RandomGeometryOptions
from fedwild.runs.trained_model import TrainedModel
from fedwild.seeding import generator_for
from fedwild.tasks.whole_image import Warn
from fedwild.training.comparison import compared
from fedwild.training.geometry import Geometry
from fedwild.training.task import load_task
from fedwild.training.trainer import Trainer
from fedwild.trust.decision import DECISION
from fedwild.trust.guard import STAMPS, add_to_guard
from fedwild.trust.risk import margin_channel, risk_counts
from models.trunks import Trunk

ROUNDS, STEPS_IN_ROUND, LR_SHARE = 4, 25, 0.25
JUDGES = (0, 2)
"""Of every five patients, these judge the new decoder and set its margin. The rest train it."""


class Tuned(NamedTuple):
    """A model, the images that it has not trained on, and what the comparison found."""

    model: TrainedModel
    fresh: Examples
    notes: Notes


def with_own_decoder(trained: TrainedModel, examples: CachedExamples, warn: Warn) -> Tuned:
    """Train the decoder on, and keep it if it gains a standard error on the other patients.

    All that makes the latents stays as it is, so the detector still holds.
    """
    config, units = trained.config, examples.units()
    judges = np.isin(np.unique(units, return_inverse=True)[1] % 5, JUDGES)
    if len(np.unique(units[judges])) < 2:
        warn("The images are of too few patients, so only the thresholds are fitted.")
        return Tuned(trained, examples, {"own_weight": 0})
    own, fresh = (
        Selected(examples, r, examples.labels[r]) for r in map(np.flatnonzero, (~judges, judges))
    )
    task, device = load_task(config, trained.classes), prepare_device(config.device, config.threads)
    before, after = (trained.model_spec.loaded(trained.weights, device) for _ in range(2))
    for model in (before, after) if config.caches_maps else ():
        remember_maps(model, config.model, cache_root())
    for trunk in (each for each in after.modules() if isinstance(each, Trunk)):
        for layer in (trunk.backbone, getattr(trunk, "neck", trunk.backbone)):
            layer.requires_grad_(False)
    epochs = math.ceil(STEPS_IN_ROUND / config.train.steps_in_epoch(len(own)))
    changes = {"epochs": epochs, "batch_norm": "fixed", "max_steps": STEPS_IN_ROUND}
    options, generator = (
        config.train.model_copy(update=changes),
        generator_for(config.seed, "adapt"),
    )
    geometry = config.methods.get("random_geometry")
    hooks = (
        [Geometry(task, geometry, generator)] if isinstance(geometry, RandomGeometryOptions) else []
    )
    for number in range(1, ROUNDS + 1):
        lr = LR_SHARE * options.lr_in(number, ROUNDS)
        Trainer(after, task, own, options, lr, generator, device, hooks).fit()
    if (found := compared(task, (before, after), fresh, units[judges])) is None:
        warn("The images have too few objects to judge by, so only the thresholds are fitted.")
        return Tuned(trained, examples, {"own_weight": 0})
    is_better = found.after - found.before > found.error
    figures = {"before": {task.headline: found.before}, "after": {task.headline: found.after}}
    notes = {"own_weight": int(is_better), "judged_on": len(fresh), **figures}
    if not is_better:
        return Tuned(trained, examples, notes)
    weights, guard = weights_of(after), Payload()
    add_to_guard(
        guard, {k: v for k, v in trained.guard.items() if k not in (STAMPS, DECISION)}, weights
    )
    return Tuned(replace(trained, weights=weights, guard=guard), fresh, notes)


def with_margin(trained: TrainedModel, curves: Tensor, warn: Warn) -> TrainedModel:
    """Return the model with the margin that these images give, or with none if they give none."""
    risk = calibration_options(trained.config).miscoverage
    channel = margin_channel(risk_counts(curves, 1), risk, warn)
    guard = {name: each for name, each in trained.guard.items() if name != DECISION}
    add_to_guard(guard, {DECISION: channel} if channel else {}, trained.weights)
    return replace(trained, guard=guard)
