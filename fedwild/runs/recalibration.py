"""New thresholds for one site, from labelled images of its own, in a copy of a run."""

import hashlib
import shutil
import uuid
from collections.abc import Callable
from dataclasses import replace
from itertools import count

import numpy as np

from fedwild.data.domain import CachedExamples, Portion, Site
from fedwild.data.listing import some_of
from fedwild.data.scoring import scoring_sets
from fedwild.data.sources import absolute_source
from fedwild.data.used import Digests, UsedImages
from fedwild.documents import Notes
from fedwild.errors import FedWildError, InputError, suggest
from fedwild.methods.calibration import CalibrationOptions
from fedwild.runs.assessment import Labelled
from fedwild.runs.folder import RunFolder
from fedwild.runs.predictor import Predictor
from fedwild.runs.scored_data import about_used_images, already_seen
from fedwild.runs.trained_model import TrainedModel
from fedwild.trust.calibration import DETECTOR_LIMITS, calibration_counts, threshold_channels
from fedwild.trust.guard import Guard, add_to_guard
from fedwild.trust.quantiles import conformal_rank
from fedwild.trust.scoring import SHARES, trust_counts, trust_metrics

Warn = Callable[[str], None]


def recalibrate_run(
    source: RunFolder,
    target: RunFolder,
    data: str,
    domain: str | None,
    keep_detector: bool,
    warn: Warn,
    used: UsedImages,
) -> Notes:
    """Write the recalibrated copy, and return its summary's `recalibrated`."""
    trained, run = TrainedModel.load(source), source.whole_summary()["run"]
    if target.path.resolve().is_relative_to(source.path.resolve()):
        raise InputError(f"{source.path} must stay as it is. Give --out a folder outside it.")
    target.require_fit_for(trained.config, resume=False)
    predictor = Predictor(trained)
    _require_thresholds_to_fit(predictor, keep_detector)
    site = _chosen_site(scoring_sets(data, trained.config.data, predictor.reader), domain)
    sample, left_out = sample_of(site, used)
    seen = already_seen([left_out], used)
    for warning in (*site.warnings, *about_used_images(seen)):
        warn(warning)
    examples = CachedExamples([sample], trained.classes, site.image_size)
    if strange := len(sample.indices) - len(examples):
        warn(f"{site.name}: left out {strange} images of classes that the model does not know.")
    local = predictor.read_labelled(examples)
    result = recalibrated(trained, local, keep_detector, warn)
    absent = [name for i, name in enumerate(trained.classes) if i not in examples.labels]
    if absent and predictor.gives_labels:
        warn(
            f"The sample has no image of {some_of(absent)}. Coverage holds only if the site's "
            "images come in the sample's mix of classes, so draw it at random from all of them."
        )
    notes: Notes = {
        "run": run,
        "path": str(source.path),
        "data": absolute_source(data),
        "data_stamp": stamp_of_sample(sample.images.digests[sample.indices]),
        "already_seen": seen,
        "domain": site.name,
        "n": len(local[1]),
        "kept_detector": keep_detector,
        "before": _metrics(trained, local),
        "after": _metrics(result, local),
    }
    was_strange = (notes["before"]["flagged"] or 0) > 2 * result.describe_guard()["false_alarms"]
    notes["loosened_detector"] = was_strange and not keep_detector
    if notes["loosened_detector"]:
        or_else = ", or keep the old threshold with --keep-detector" * predictor.gives_labels
        warn(
            "The detector now accepts this site's images, and so more foreign ones too. Check it "
            f"with `fedwild evaluate --ood`{or_else}."
        )
    try:
        _write_copy(source, target, result, notes)
    except OSError as error:
        raise FedWildError(
            f"Cannot write to {target.path}: {error.strerror or error}. Mend that, empty the "
            "folder and try again."
        ) from None
    return notes


def recalibrated(
    trained: TrainedModel, local: Labelled, keep_detector: bool, warn: Warn
) -> TrainedModel:
    """Return the model with thresholds for the site that these images come from.

    The temperature stays, because fitting it to the same images would void the guarantee.
    """
    options = trained.config.methods.get("calibration")
    options = options if isinstance(options, CalibrationOptions) else CalibrationOptions()
    if keep_detector and "thresholds" not in trained.guard:
        raise InputError("The run has no detector threshold to keep. Drop --keep-detector.")
    has_sets = local[0].logits.shape[1] > 0
    alpha = min(options.miscoverage, options.false_alarms) if has_sets else options.false_alarms
    needed = next(images for images in count(1) if conformal_rank(images, alpha) <= images)
    if len(local[1]) < needed:
        labelled = f"labelled images of the model's classes ({some_of(trained.classes)})"
        raise InputError(
            f"Recalibration needs {needed} {labelled if has_sets else 'images'}, and found "
            f"{len(local[1])}. About 200 are good."
        )
    counts = calibration_counts(Guard.of(trained.config, trained.guard), *local)
    channels, guard = threshold_channels(counts, options, warn), dict(trained.guard)
    if keep_detector:
        channels["thresholds"] |= {name: guard["thresholds"][name] for name in DETECTOR_LIMITS}
    add_to_guard(guard, channels, trained.weights)
    return replace(trained, guard=guard)


def sample_of(site: Site, used: UsedImages) -> tuple[Portion, dict[str, int]]:
    """Return the images to fit thresholds to, and how many were left out for each reason.

    A test split is spared where there are other images, so that `evaluate` can check the result.
    Images that only set the old thresholds are as good as new, since those are replaced.
    """
    [(images, scored)] = site.portions["test"]
    others = np.flatnonzero(~np.isin(images.digests, images.digests[scored]))
    fresh, left_out = used.without("calibrated").sift(images, others if len(others) else scored)
    return Portion(images, fresh), left_out


def stamp_of_sample(digests: Digests) -> str:
    """Return what tells whether a folder still holds the same sample."""
    return hashlib.sha256(np.sort(digests).tobytes()).hexdigest()


def _require_thresholds_to_fit(predictor: Predictor, keep_detector: bool) -> None:
    predictor.require_detector("Recalibration")
    if keep_detector and not predictor.gives_labels:
        raise InputError(
            f"task={predictor.task.options.name} has no prediction sets, so the detector's "
            "threshold is all that can change. Drop --keep-detector."
        )


def _chosen_site(sites: list[Site], domain: str | None) -> Site:
    by_name = {site.name: site for site in sites}
    if domain is None and len(sites) > 1:
        raise InputError(
            f"Thresholds are for one site, and the data has several domains: {some_of(by_name)}. "
            "Choose one with --domain."
        )
    if domain is not None and domain not in by_name:
        raise InputError(f"The data has no domain '{domain}'. {suggest(domain, by_name)}")
    return sites[0] if domain is None else by_name[domain]


def _metrics(trained: TrainedModel, local: Labelled) -> dict[str, float | None]:
    guard, (reading, labels) = Guard.of(trained.config, trained.guard), local
    metrics = trust_metrics(trust_counts(guard, guard(reading), labels))
    return {name: metrics[name] for name in SHARES}


def _write_copy(source: RunFolder, target: RunFolder, model: TrainedModel, notes: Notes) -> None:
    summary = _without_old_thresholds(source.summary())
    summary |= {"guard": model.describe_guard(), "recalibrated": notes}
    with target.locked():
        target.require_fit_for(model.config, resume=False)
        for file in (source.config_file, source.metrics_file):
            if file.exists():
                shutil.copyfile(file, target.path / file.name)
        model.save(target)
        target.write_summary(uuid.uuid4().hex, "completed", **summary)


def _without_old_thresholds(summary: Notes) -> Notes:
    """Drop the figures that were measured with the thresholds being replaced."""
    groups = ("domains", "sites", "held_out_sites")
    scores = [each for group in groups for each in summary.get(group, {}).values()]
    for score in [*scores, *filter(None, map(summary.get, ("all_seen", "all_unseen")))]:
        score.pop("ood_histogram", None)
        score.get("metrics", {}).update(dict.fromkeys(SHARES))
        for row in score.get("by_class", {}).values():
            row.pop("coverage", None)
            row.pop("sets", None)
    stale = ("format", "status", "run", "ood")
    return {key: value for key, value in summary.items() if key not in stale}
