"""Each test scan's own scores, and its slice with most mistakes."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedwild.data.annotations import NO_CLASS
from fedwild.data.contract import Examples
from fedwild.data.domain import CachedExamples
from fedwild.data.volumes.scan import Scan
from fedwild.tasks.cases import Cases
from fedwild.tasks.maps.mask_scores import CaseScore
from fedwild.tasks.volumes.drawing import fullest_slice, grey_slice, masked_slice
from fedwild.tasks.volumes.task import VolumeSegmentation, scans_of
from fedwild.training.task import zeros
from fedwild.trust.readings import Probe
from fedwild.trust.risk import CURVES, THRESHOLDS
from fedwild.trust.scoring import Scored


class VolumeCases(Cases):
    """Segments and scores some scans, one at a time."""

    columns = ("dice", "hd95_mm", "mean_distance_mm", "true_ml", "predicted_ml")
    titles = ("Scan", "True mask", "Predicted")

    def __init__(self, task: VolumeSegmentation, probe: Probe, examples: Examples) -> None:
        super().__init__(task.classes, task.objects)
        paths = [entry.path for entry in cast(CachedExamples, examples).entries()]
        scores: list[CaseScore] = []
        curves = zeros(len(paths), len(CURVES) * len(THRESHOLDS))
        for path, scan in zip(paths, scans_of(examples), strict=True):
            found = task.segment_widely(probe.network, scan)
            predicted, curves[len(scores)] = found.mask, task.curves(scan, found)
            scores.append(score := task.score(scan, predicted, distances=True))
            figures = score.by_class(task.objects, float(scan.spacing.prod()) / 1000)
            self.note(path, score.dice, figures, partial(_panels, scan, predicted, task.classes))
        read = probe.read_labelled(task, examples)
        self.scored = Scored(task.scores.state_of(scores), *read, curves)


def _panels(scan: Scan, predicted: NDArray[np.uint8], classes: Sequence[str]) -> list[Image.Image]:
    truth = scan.labels()
    at = fullest_slice(scan, (predicted != truth) & (truth != NO_CLASS))
    return [
        grey_slice(scan, *at),
        *(masked_slice(scan, *at, e, classes) for e in (truth, predicted)),
    ]
