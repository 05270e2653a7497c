"""Sums a site's frozen features, and scores heads on images that they were solved without."""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from client_app.context import ClientMethod, SiteContext
from fedwild.config.schema import Need
from fedwild.data.contract import Examples, Split
from fedwild.data.domain import CachedExamples, Selected
from fedwild.messages.protocol import LEFT_OUT
from fedwild.messages.wire import Payload
from fedwild.methods.closed_form import SCORE_STEP, SUM_STEP, ClosedFormOptions, joins_all_but_test
from fedwild.tasks.whole_image import WholeImageTask, knows, outputs_of
from models.network import Network

OWN_FOLDS = 5


class ClosedFormClient(ClientMethod[ClosedFormOptions]):
    """Where folds can stand in for them, validation and calibration images join the head."""

    acts_in_training = False

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {SUM_STEP: self._sum, SCORE_STEP: self._score}

    def _sum(self) -> Payload:
        context = self.context
        features, truths = _features(context, summed_splits(context))
        return {"feature_sums": _task(context).solver.sums(features, truths, context.min_images)}

    def _score(self) -> Payload:
        context, shrinkages = self.context, self.options.shrinkages
        features, truths = _features(context, _all_but_test(context))
        if "heads" in context.inbox:
            folds = [(context.inbox["heads"]["values"], torch.ones(len(truths), dtype=torch.bool))]
        else:
            folds = list(_own_folds(context, shrinkages))
        if not folds:
            return {}
        outputs = torch.cat([outputs_of(heads, features[rows]) for heads, rows in folds], dim=1)
        truths = torch.cat([truths[rows] for _, rows in folds])
        scores = [
            _task(context).solver.scores(each, truths, context.min_images) for each in outputs
        ]
        stacked = {name: torch.stack([each[name] for each in scores]) for name in scores[0]}
        return {"left_out_scores": stacked}


def summed_splits(context: SiteContext) -> list[Examples]:
    """Return what all sums of features are over. Two over nearly the same images would leak."""
    splits = _all_but_test(context)
    return splits if joins_all_but_test(context.config) else splits[:1]


def left_out(context: SiteContext) -> list[tuple[Network, Examples]]:
    """Return models with images that they never saw, of the classes that they know."""
    splits, solver, found = _all_but_test(context), _task(context).solver, []
    sent, has_labels = solver.head_in(context.weights), Need.LABELS in context.task.options.meets()
    if shrinkage := float(context.inbox[LEFT_OUT]["own_folds_at"]):
        folds = [(head, rows) for [head], rows in _own_folds(context, (shrinkage,), like=sent)]
    else:
        folds = [(sent, torch.ones(sum(map(len, splits)), dtype=torch.bool))]
    for head, in_fold in folds:
        model = context.model_spec.loaded(solver.with_head(context.weights, head), context.device)
        is_known = knows(head).numpy() | (not has_labels)
        for images, own in zip(splits, in_fold.split([len(each) for each in splits]), strict=True):
            rows = np.flatnonzero(own.numpy() & is_known[images.labels])
            found.append((model, Selected(images, rows, images.labels[rows])))
    return [*found] if sum(len(images) for _, images in found) >= context.min_images else []


def _own_folds(
    context: SiteContext, shrinkages: tuple[float, ...], like: Tensor | None = None
) -> Iterator[tuple[Tensor, Tensor]]:
    """A lone site cross-validates by patient. Yield each fold's heads, and which images it has."""
    splits, solver, least = _all_but_test(context), _task(context).solver, context.min_images
    features, truths = _features(context, splits)
    units = np.concatenate([cast(CachedExamples, each).units() for each in splits])
    fold_of = torch.from_numpy((units % OWN_FOLDS).astype(np.int64))
    everything = solver.sums(features, truths, least)
    for rows in (fold_of == fold for fold in fold_of.unique()):
        if rows.all():
            continue
        sums = solver.sums(features[~rows], truths[~rows], least)
        heads = solver.solve(sums, shrinkages, context.config)
        if like is not None:
            own = {name: everything[name] - sums[name] for name in sums}
            heads = torch.stack([solver.stand_in(head, like, everything, own) for head in heads])
        yield heads, rows


def _task(context: SiteContext) -> WholeImageTask:
    return cast(WholeImageTask, context.task)


def _all_but_test(context: SiteContext) -> list[Examples]:
    splits: tuple[Split, ...] = ("train", "val", "calibration")
    return [context.all_images(split) for split in splits]


def _features(context: SiteContext, splits: Sequence[Examples]) -> tuple[Tensor, Tensor]:
    features = torch.cat([context.encoded(each).features for each in splits])
    return features, torch.cat([_task(context).truths(each) for each in splits])
