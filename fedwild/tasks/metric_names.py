"""What each metric is called, what it means, and how its values are written. No torch."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, get_args

from fedwild.tasks.maps.options import TargetName
from fedwild.text import percent

TARGETS: tuple[str, ...] = get_args(TargetName)
OF_THE_GUARD = ("ece", "flagged", "coverage", "set_size", "empty_sets", "needs_review")
"""They stand among a score's metrics, but describe the guard and not the task."""
CLINICAL = ("sensitivity", "specificity", "ppv", "npv", "auroc", "auprc")
"""What is given for each class, finding and operating point."""


class Metric(NamedTuple):
    """How a metric is shown to people."""

    label: str
    """As it stands inside a sentence."""
    meaning: str = ""
    is_share: bool = True
    is_main: bool = True
    """Short tables have it."""
    unit: str = ""
    counts_examples: bool = False
    """Each example is right or wrong, so the metric has an interval over examples, and pools."""

    @property
    def title(self) -> str:
        """The label at the head of a column."""
        word = self.label.partition(" ")[0]
        is_ordinary = word.isascii() and word.islower()
        return self.label[0].upper() + self.label[1:] if is_ordinary else self.label

    def text(self, value: float | None) -> str:
        """Return a value: a percentage if it is a share, and otherwise a plain number."""
        if value is None or self.is_share:
            return percent(value)
        return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}") + self.unit


METRICS = {
    "accuracy": Metric(
        "accuracy", "The share of examples that were given their true class.", counts_examples=True
    ),
    "balanced_accuracy": Metric(
        "balanced accuracy",
        "The share of a class's examples that were given that class, averaged over the classes "
        "that have any.",
    ),
    "auroc": Metric(
        "AUROC",
        "The chance that an image with a class or finding gets a higher probability for it than "
        "one without, averaged over those that have both kinds. Guessing scores 50%.",
    ),
    "auprc": Metric(
        "AUPRC",
        "Average precision over all thresholds, averaged in the same way. Guessing scores the "
        "share of images that are positive.",
        is_main=False,
    ),
    "sensitivity": Metric("sensitivity", "The share of positive images that the model finds."),
    "specificity": Metric("specificity", "The share of negative images that the model clears."),
    "ppv": Metric("PPV", "Of the images that the model calls positive, the share that are."),
    "npv": Metric("NPV", "Of the images that the model clears, the share that are negative."),
    "predicted": Metric("predicted", "The model's mean probability."),
    "observed": Metric("observed", "The share of images that are positive."),
    "coverage": Metric("coverage", "The share of intervals or sets that held the truth."),
    "bias": Metric("bias", "The mean of the answer less the true value.", False, False),
    "knn_accuracy": Metric(
        "k-NN accuracy",
        "The share of images whose nearest neighbours, among the others of the same site and "
        "split, vote for their true class.",
    ),
    "map50": Metric(
        "mAP@0.5",
        "Average precision over all confidences, averaged over the classes, where a box is right "
        "if its IoU with a true box is at least 0.5.",
    ),
    "map": Metric("mAP", "The same, averaged over IoUs from 0.5 to 0.95, so boxes must fit well."),
    "ap50": Metric("AP@0.5", "One class's part of mAP@0.5."),
    "ap": Metric("AP", "One class's part of mAP."),
    "precision": Metric("precision", "Of the boxes above the threshold, the share that are right."),
    "recall": Metric("recall", "The share of objects that a box above the threshold found."),
    "map50_error": Metric(
        "binning error",
        "The most that counting confidences in bins can have moved mAP@0.5.",
        is_main=False,
    ),
    "ap50_error": Metric(
        "binning error",
        "The most that counting confidences in bins can have moved AP@0.5.",
        is_main=False,
    ),
    "miou": Metric(
        "mIoU",
        "The pixels where a class is both true and predicted, as a share of those where it is "
        "either, averaged over the classes.",
    ),
    "iou": Metric("IoU", "One class's part of mIoU."),
    "dice": Metric(
        "Dice",
        "Twice the overlap of a class's true and predicted pixels over the sum of both, averaged "
        "over the classes other than the background.",
    ),
    "case_dice": Metric(
        "Dice by case",
        "Each case's own Dice, averaged over the cases and then the classes, so that a small "
        "lesion counts as much as a large one.",
    ),
    "surface_dice": Metric(
        "surface within 2 mm",
        "The share of the true and the predicted surfaces that lies within 2 mm of the other.",
    ),
    "hd95": Metric(
        "HD95",
        "The distance within which 95% of each surface lies from the other, averaged over the "
        "scans where a class is both true and predicted; lower is better.",
        is_share=False,
        unit=" mm",
    ),
    "mean_distance": Metric(
        "mean surface distance",
        "The mean distance between the two surfaces, averaged in the same way; lower is better.",
        is_share=False,
        is_main=False,
        unit=" mm",
    ),
    "failed": Metric("failed", "The share of cases whose own Dice is under 50%; lower is better."),
    "surface_dice_px": Metric(
        "outline within 2 px",
        "The share of the true and the predicted outlines that lies within 2 pixels of the other.",
        is_main=False,
    ),
    "hd95_px": Metric(
        "HD95",
        "The distance within which 95% of each outline lies from the other, in the files' own "
        "pixels, averaged over the images with a class both true and predicted; lower is better.",
        is_share=False,
        is_main=False,
        unit=" px",
    ),
    "mean_distance_px": Metric(
        "mean outline distance",
        "The mean distance between the two outlines, averaged in the same way; lower is better.",
        is_share=False,
        is_main=False,
        unit=" px",
    ),
    "margin_recall": Metric(
        "within margin",
        "The share of an image's objects, or of its classes' pixels, that lies within the model's "
        "margin, averaged over the images that have any.",
    ),
    "margin_precision": Metric(
        "margin precision",
        "Of the margin's boxes or pixels, the share that are right.",
        is_main=False,
    ),
    "pixel_accuracy": Metric(
        "pixel accuracy", "The share of pixels given their true class.", is_main=False
    ),
    "pck": Metric(
        "PCK",
        "The share of marked joints placed within pose.tolerance of the person's size from "
        "their true place.",
    ),
    "pckh": Metric("PCKh@0.5", "The share of marked joints placed within half the head's size."),
    "verification_accuracy": Metric(
        "verification accuracy",
        "The share of pairs of one site's images rightly judged to be one person or two, at the "
        "threshold where both mistakes are equally likely, so that guessing scores 50%.",
    ),
    "tar_at_far_1e-2": Metric(
        "TAR at 1% FAR", "Pairs of one person accepted when 1 in 100 pairs of two people is."
    ),
    "tar_at_far_1e-3": Metric(
        "TAR at 0.1% FAR", "Pairs of one person accepted when 1 in 1,000 pairs of two people is."
    ),
    "threshold": Metric(
        "threshold",
        "The cosine similarity at which both mistakes are equally likely.",
        is_share=False,
        is_main=False,
    ),
    "rank1": Metric(
        "rank-1",
        "The share of searches among one site's images whose best match is the right person, "
        "which is easier where there are fewer people.",
    ),
    "rank5": Metric("rank-5", "The share of searches with the right person in the best five."),
    "delta1": Metric("δ<1.25", "The share of pixels whose depth is off by a factor under 1.25."),
    "abs_rel": Metric(
        "relative error", "The mean error over the true depth; lower is better.", is_share=False
    ),
    "rmse": Metric(
        "RMSE", "The root mean squared error, in the target's unit; lower is better.", False
    ),
    "mae": Metric("MAE", "The mean absolute error, in the target's unit; lower is better.", False),
    "r2": Metric(
        "R²", "The share of the target's variance that the model explains, and never below 0."
    ),
    "within_30": Metric("within 30°", "The share of pixels whose normal is off by under 30°."),
    "within_11": Metric(
        "within 11.25°", "The share of pixels whose normal is off by under 11.25°."
    ),
    "mean_angle": Metric(
        "mean angle", "How far a normal is off on average; lower is better.", False, unit="°"
    ),
    "mean_score": Metric("mean score", "The mean over the targets of each one's first metric."),
}
IN_ONE_TASK = {
    ("regression", "r2"): Metric(
        "R²",
        "The share of the values' variance that the model explains. Always answering with the "
        "mean scores 0, and a worse model less.",
    ),
    ("segmentation3d", "dice"): Metric(
        "Dice",
        "Twice the overlap of a class's true and predicted voxels over the sum of both, in all "
        "scans together, averaged over the classes other than the background.",
    ),
    ("reid", "map"): Metric(
        "mAP", "How near the top a search puts all images of the right person, on average."
    ),
}


def split_target(name: str) -> tuple[str, str]:
    """Return the target and the metric in a name such as `depth_rmse`. The target may be ''."""
    target = next((each for each in TARGETS if name.startswith(f"{each}_")), "")
    return target, name.removeprefix(f"{target}_") if target else name


def metric_named(name: str, task: str = "") -> Metric:
    """Return how to show a metric. An unknown one keeps its name, and is a plain number."""
    target, own = split_target(name)
    unknown = Metric(own.replace("_", " ").strip() or "score", is_share=False)
    metric = IN_ONE_TASK.get((task, own)) or METRICS.get(own, unknown)
    return metric._replace(label=f"{target}: {metric.label}") if target else metric


def headline_named(name: str, task: str = "") -> Metric:
    """Return how to show a task's headline, which is a share even if its name is unknown."""
    return metric_named(name, task)._replace(is_share=True)


def task_metrics(tables: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return, in order, the names of the task's own metrics that any of the tables defines."""
    tables = list(tables)
    names = dict.fromkeys(name for table in tables for name in table if name not in OF_THE_GUARD)
    return [name for name in names if any(table.get(name) is not None for table in tables)]


def main_metrics(headline: str, tables: Iterable[Mapping[str, Any]]) -> dict[str, Metric]:
    """Return the headline, then the few others of a short table. Targets' own are left out."""
    others = {
        name: metric
        for name in task_metrics(tables)
        if name != headline and (metric := metric_named(name)).is_main and not split_target(name)[0]
    }
    return {headline: headline_named(headline), **others}


def by_target(names: Iterable[str]) -> dict[str, list[str]]:
    """Return the names that belong to each target of a multi-task run, its headline first."""
    groups: dict[str, list[str]] = {}
    for name in names:
        if target := split_target(name)[0]:
            groups.setdefault(target, []).append(name)
    return groups
