"""What a site learns about itself as a run ends: whether joining paid, and which images are odd.

Whatever names an image is written to the site's state folder. Only counts and scores leave.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor

from client_app.context import SiteContext
from fedwild.config.schema import Trait
from fedwild.data.contract import Split
from fedwild.data.domain import CachedExamples, Site
from fedwild.data.listing import Entry
from fedwild.data.near_duplicates import sets_among
from fedwild.messages.channels import DATA_PROBLEMS, JOINING
from fedwild.messages.wire import Payload, scalars, stamp_of
from fedwild.methods.closed_form import joins_all_but_test
from fedwild.runs import own_head
from fedwild.runs.folder import RunFolder
from fedwild.runs.trained_model import TrainedModel
from fedwild.storage import write_atomically
from fedwild.tasks.whole_image import WholeImageTask, outputs_of
from fedwild.text import as_csv
from fedwild.training.task import batches
from fedwild.trust.guard import Guard
from fedwild.trust.readings import Probe, Reading, joined

PERSONAL = "personal"
SUSPECTS, NEAR_DUPLICATES, OUTLIERS = "suspects.csv", "near_duplicates.csv", "outliers.csv"
SPLITS: tuple[Split, ...] = ("train", "val", "calibration", "test")


def keep_personal(context: SiteContext, trained: TrainedModel) -> None:
    """Store a site's own model like a run, in its state folder."""
    folder = personal_folder(context)
    folder.path.mkdir(parents=True, exist_ok=True, mode=0o700)
    about = {"site": context.site.policy.name, "made_from": stamp_of(context.inbox["weights"])}
    trained.save_alone(folder, context.request.run, context.site.cache, **about)


def personal_folder(context: SiteContext) -> RunFolder:
    """Return where that is."""
    return RunFolder(context.site.policy.state / PERSONAL / context.request.run)


class OwnData:
    """All of a site's labelled images, as the finished model sees them."""

    def __init__(self, context: SiteContext, probe: Probe, guard: Guard) -> None:
        self._context, self._guard = context, guard
        self._task = cast(WholeImageTask, context.task)
        self._site = cast(Site, context.site.data)
        splits = [cast(CachedExamples, context.all_images(split)) for split in SPLITS]
        self._splits = [each for each in splits if len(each)]
        self._split_of = np.repeat(SPLITS, [len(each) for each in splits])
        with torch.no_grad():
            answers = [
                (forward.outputs.cpu(), reading.on_cpu())
                for each in self._splits
                for batch in batches(context.task, context.as_inputs(each), probe.device)
                for forward, reading in [probe.observe(batch.images)]
            ]
        self._outputs = torch.cat([outputs for outputs, _ in answers])
        self._reading = joined(reading for _, reading in answers)
        self._truths = torch.cat([self._task.truths(each) for each in self._splits])
        self._units = np.concatenate([each.units() for each in self._splits])
        self._is_test = torch.from_numpy(self._split_of == "test")

    def findings(self) -> Payload:
        """Write the site's lists and any head of its own, and return what may leave of them."""
        unseen = self._outputs.clone()
        if self._blend:
            unseen[self._judged] = self._blend.outputs
        reply = {DATA_PROBLEMS.name: self._write_lists(unseen / self._guard.temperature)}
        if self._blend and self._blend.weight:
            self._keep_head(self._blend)
        return reply | self._joining()

    @cached_property
    def _frozen_features(self) -> Tensor:
        return torch.cat([self._context.encoded(each).features for each in self._splits])

    @cached_property
    def _alone(self) -> own_head.OwnHeads | None:
        """Folds have only images that the shared head has not seen, or that a stand-in has not."""
        config, kept = self._context.config, ~self._is_test
        units, is_train = self._units[kept.numpy()], torch.from_numpy(self._split_of == "train")
        folds = own_head.folds_of(units) if joins_all_but_test(config) else [~is_train[kept]]
        if JOINING.name not in self._context.inbox or not (folds and folds[0].any()):
            return None
        features, truths = self._frozen_features[kept], self._truths[kept]
        return own_head.OwnHeads(self._task, config, features, truths, units, folds)

    @cached_property
    def _blend(self) -> own_head.Blend | None:
        context = self._context
        is_plain = context.config.caches_features and not context.config.providers(
            Trait.PERSONALISES
        )
        if self._alone is None or not is_plain:
            return None
        told, shared = context.inbox[JOINING.name], self._task.solver.head_in(context.weights)
        if not joins_all_but_test(context.config):
            return self._alone.blended(shared)
        return self._alone.blended(shared, told.get("others", shared), float(told["share"]))

    @property
    def _judged(self) -> Tensor:
        assert self._alone is not None
        return (~self._is_test).nonzero().flatten()[self._alone.judged]

    def _keep_head(self, blend: own_head.Blend) -> None:
        context, rows = self._context, self._judged
        channels = context.received_guard()
        trained = TrainedModel(context.config, context.request.classes, context.weights, channels)
        reading, truths = Reading(*(each[rows] for each in self._reading)), self._truths[rows]
        trained, reading, scores = own_head.with_blend(trained, self._task, blend, reading, truths)
        if self._guard.is_calibrated:
            labels, warn = truths.nan_to_num().argmax(dim=1), context.site.warn
            trained = own_head.with_thresholds(trained, reading, labels, True, warn)
            trained = own_head.with_decision(trained, self._task, scores, truths, warn)
        keep_personal(context, trained)

    def _joining(self) -> Payload:
        """Score on the test images what the site gets alone, the shared model, and what it uses."""
        context, test = self._context, self._is_test
        if self._alone is None or test.sum() < context.min_images:
            return {}
        if float(context.inbox[JOINING.name]["share"]) == 1:
            return {}
        features, shared = self._frozen_features[test], self._outputs[test]
        weight = self._blend.weight if self._blend else 0
        used = outputs_of(self._blend.head, features) if self._blend and weight else shared
        outputs = outputs_of(self._alone.head, features), shared, used
        found = own_head.compared(
            self._task, outputs, self._truths[test], self._units[test.numpy()]
        )
        channel = scalars(own_weight=weight)
        for name, (alone, _, joining) in found.items():
            gains, reach = joining - alone, 2 / len(np.unique(self._units[test.numpy()]))
            low, high = gains[1:].nanquantile(gains.new_tensor([0.025, 0.975]))
            # Where the two models agree on every image, resampling shows no doubt at all.
            ends = torch.stack([low.minimum(gains[0] - reach), high.maximum(gains[0] + reach)])
            channel[name] = torch.cat([found[name][:, 0], ends])
        if not all(each.isfinite().all() for each in channel.values()):
            return {}
        # Secure sums hide the size of each class, which an exact ratio would show.
        digits = 2 if context.config.providers(Trait.MASKS_SUMS) else 12
        return {JOINING.name: {name: each.round(decimals=digits) for name, each in channel.items()}}

    def _write_lists(self, outputs: Tensor) -> dict[str, Tensor]:
        paths = [entry.path for each in self._splits for entry in each.entries()]
        found, verdict = self._task.suspicion(outputs, self._truths), self._guard(self._reading)
        self._write(
            SUSPECTS,
            ["path", "label", "expected", "suspicion", "likely_wrong", "split"],
            [
                [
                    paths[at],
                    found.given[at],
                    found.expected[at],
                    score,
                    is_wrong,
                    self._split_of[at],
                ]
                for at in found.score.argsort(descending=True, stable=True).tolist()
                for score, is_wrong in [(float(found.score[at]), bool(found.is_likely_wrong[at]))]
            ],
        )
        strangest = verdict.ood_score.argsort(descending=True, stable=True).tolist()
        outliers = [
            [paths[at], float(verdict.ood_score[at])] for at in strangest if verdict.is_ood[at]
        ]
        self._write(OUTLIERS, ["path", "ood_score"], outliers)
        copies = [[e.path, n, e.label] for n, own in enumerate(self._alike(), 1) for e in own]
        self._write(NEAR_DUPLICATES, ["path", "set", "label"], copies)
        return scalars(
            images=len(paths),
            likely_wrong=int(found.is_likely_wrong.sum()),
            near_duplicates=len(copies),
            outliers=len(outliers),
        )

    def _alike(self) -> list[list[Entry]]:
        portions = self._site.all_portions
        options, cache = self._context.config.data, self._context.site.cache
        return [
            members
            for images in {id(each.images): each.images for each in portions}.values()
            for own in [
                np.concatenate([each.indices for each in portions if each.images is images])
            ]
            for members in sets_among(images, own, options, cache)
        ]

    def _write(self, name: str, header: list[str], rows: Sequence[Sequence[object]]) -> None:
        write_atomically(self._context.site.policy.state / name, as_csv(header, rows), mode=0o600)
