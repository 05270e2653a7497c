"""Sums a site's frozen features, and scores heads on images that they were solved without."""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from client_app.context import ClientMethod, SiteContext
from fedwild.data.contract import Examples, Split
from fedwild.data.domain import CachedExamples, Selected
from fedwild.messages.protocol import LEFT_OUT
from fedwild.messages.wire import Payload
from fedwild.methods.closed_form import SCORE_STEP, SUM_STEP, ClosedFormOptions, joins_all_but_test
from fedwild.training.discriminant import feature_sums, solve_heads, stand_in, with_head
from models.network import RULED_OUT, Network

OWN_FOLDS = 5


class ClosedFormClient(ClientMethod[ClosedFormOptions]):
    """Where folds can stand in for them, validation and calibration images join the head."""

    acts_in_training = False

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {SUM_STEP: self._sum, SCORE_STEP: self._score}

    def _sum(self) -> Payload:
        context = self.context
        features, labels = _features(context, summed_splits(context))
        classes = context.model_spec.classes
        return {"feature_sums": feature_sums(features, labels, classes, context.min_images)}

    def _score(self) -> Payload:
        context = self.context
        features, labels = _features(context, _all_but_test(context))
        if "heads" in context.inbox:
            folds = [(context.inbox["heads"]["values"], torch.ones_like(labels, dtype=torch.bool))]
        else:
            folds = list(_own_folds(context, self.options.shrinkages))
        of_class = torch.nn.functional.one_hot(labels, context.model_spec.classes).double()
        right = torch.zeros(len(self.options.shrinkages), of_class.shape[1], dtype=torch.float64)
        for heads, rows in folds:
            said = (heads[:, :, :-1] @ features[rows].T + heads[:, :, -1:]).argmax(dim=1)
            right += (said == labels[rows]).double() @ of_class[rows]
        return {"left_out_scores": {"images": of_class.sum(dim=0), "right": right}}


def summed_splits(context: SiteContext) -> list[Examples]:
    """Return what all sums of features are over. Two over nearly the same images would leak."""
    splits = _all_but_test(context)
    return splits if joins_all_but_test(context.config) else splits[:1]


def left_out(context: SiteContext) -> list[tuple[Network, Examples]]:
    """Return models with images that they never saw, of the classes that they know."""
    splits, found = _all_but_test(context), []
    sent = torch.cat([context.weights["head.weight"], context.weights["head.bias"][:, None]], dim=1)
    if shrinkage := float(context.inbox[LEFT_OUT]["own_folds_at"]):
        folds = [(head, rows) for [head], rows in _own_folds(context, (shrinkage,), like=sent)]
    else:
        folds = [(sent, torch.ones(sum(map(len, splits)), dtype=torch.bool))]
    for head, in_fold in folds:
        model = context.model_spec.loaded(with_head(context.weights, head), context.device)
        is_known = (head[:, -1] > RULED_OUT).numpy()
        for images, own in zip(splits, in_fold.split([len(each) for each in splits]), strict=True):
            rows = np.flatnonzero(own.numpy() & is_known[images.labels])
            found.append((model, Selected(images, rows, images.labels[rows])))
    return [*found] if sum(len(images) for _, images in found) >= context.min_images else []


def _own_folds(
    context: SiteContext, shrinkages: tuple[float, ...], like: Tensor | None = None
) -> Iterator[tuple[Tensor, Tensor]]:
    """A lone site cross-validates by patient. Yield each fold's heads, and which images it has."""
    splits, classes = _all_but_test(context), context.model_spec.classes
    features, labels = _features(context, splits)
    units = np.concatenate([cast(CachedExamples, each).units() for each in splits])
    fold_of = torch.from_numpy((units % OWN_FOLDS).astype(np.int64))
    everything = feature_sums(features, labels, classes, context.min_images)
    by_images = context.config.train.class_weights == "by_images"
    for rows in (fold_of == fold for fold in fold_of.unique()):
        if rows.all():
            continue
        sums = feature_sums(features[~rows], labels[~rows], classes, context.min_images)
        heads = solve_heads(sums, shrinkages, by_images=by_images)
        if like is not None:
            own = {"counts": everything["counts"] - sums["counts"]}
            heads = torch.stack([stand_in(head, like, everything, own) for head in heads])
        yield heads, rows


def _all_but_test(context: SiteContext) -> list[Examples]:
    splits: tuple[Split, ...] = ("train", "val", "calibration")
    return [context.all_images(split) for split in splits]


def _features(context: SiteContext, splits: Sequence[Examples]) -> tuple[Tensor, Tensor]:
    features = torch.cat([context.encoded(each).features for each in splits])
    return features, torch.cat([torch.from_numpy(each.labels) for each in splits])
