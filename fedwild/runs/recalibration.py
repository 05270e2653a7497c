"""New thresholds, and perhaps a new head, for one site, from labelled images of its own."""

import hashlib
import shutil
import uuid
from dataclasses import replace

import numpy as np

from fedwild.config.schema import Config, Need
from fedwild.config.sections import DecisionOptions
from fedwild.data.contract import Examples
from fedwild.data.domain import CachedExamples, Portion, Site
from fedwild.data.listing import some_of
from fedwild.data.sources import absolute_source
from fedwild.data.used import Digests, UsedImages
from fedwild.documents import Notes
from fedwild.errors import FedWildError, InputError, suggest
from fedwild.methods.calibration import calibration_options
from fedwild.planning.soundness import about_decision
from fedwild.runs import own_head
from fedwild.runs.assessment import Labelled
from fedwild.runs.folder import RunFolder
from fedwild.runs.own_decoder import with_margin, with_own_decoder
from fedwild.runs.predictor import Predictor
from fedwild.runs.scored_data import about_used_images, already_seen, require_a_known_class
from fedwild.runs.trained_model import TrainedModel
from fedwild.tasks.whole_image import Warn, WholeImageTask
from fedwild.training.task import load_task
from fedwild.trust.decision import DECISION
from fedwild.trust.guard import Guard
from fedwild.trust.risk import margin_metrics
from fedwild.trust.scoring import SHARES, Scored, all_trust_counts, trust_metrics

FEWEST_TO_ADAPT = 10


def recalibrate_run(
    source: RunFolder,
    target: RunFolder,
    data: str,
    domain: str | None,
    keep_detector: bool,
    warn: Warn,
    used: UsedImages,
    *,
    fits_head: bool = False,
    decision: DecisionOptions | None = None,
) -> Notes:
    """Write the site's copy of the run, and return its summary's `recalibrated`."""
    trained, run = TrainedModel.load(source), source.whole_summary()["run"]
    if decision and decision != trained.config.decision:
        trained = _without_operating_point(trained, decision)
    if target.path.resolve().is_relative_to(source.path.resolve()):
        raise InputError(f"{source.path} must stay as it is. Give --out a folder outside it.")
    target.require_fit_for(trained.config, resume=False)
    predictor = Predictor(trained)
    task = _task_to_fit(predictor, trained.config, keep_detector, fits_head)
    site = _chosen_site(predictor.scoring_sets(data), domain)
    sample, left_out = sample_of(site, used)
    seen = already_seen([left_out], used)
    for warning in (*site.warnings, *about_used_images(seen)):
        warn(warning)
    examples = CachedExamples([sample], trained.classes, site.image_size)
    _check_classes(sample, examples, predictor, warn)
    local, doubts = predictor.score(examples), list[str]()
    if fits_head:
        _require_labels(examples)
        needed = own_head.images_needed(calibration_options(trained.config).false_alarms)
        keep_detector = "thresholds" in trained.guard and (keep_detector or len(examples) < needed)
        result, fitted, head = _with_own_head(trained, task, examples, local, keep_detector, warn)
    else:
        result = recalibrated(trained, (local.reading, local.labels), keep_detector, warn)
        fitted, head = local, Notes()
    if trained.config.task_options.scores_cases():
        result = with_margin(result, fitted.scores, doubts.append)
    if task:
        truths = task.truths(examples)
        result = own_head.with_decision(result, task, fitted.scores, truths, doubts.append)
    for doubt in doubts:
        warn(doubt)
    notes: Notes = {
        "run": run,
        "path": str(source.path),
        "data": absolute_source(data),
        "data_stamp": stamp_of_sample(sample.images.digests[sample.indices]),
        "already_seen": seen,
        "domain": site.name,
        "n": len(examples),
        "kept_detector": keep_detector,
        "warnings": doubts,
        "before": _metrics(trained, local),
        "after": _metrics(result, fitted),
        **({"head": head} if head else {}),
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


def _check_classes(sample: Portion, examples: CachedExamples, model: Predictor, warn: Warn) -> None:
    if (options := model.task.options).scores_cases():
        require_a_known_class(sample.images.classes, model.classes, options, sample.images.name)
    if strange := len(sample.indices) - len(examples):
        warn(f"Left out {strange} images of classes that the model does not know.")
    absent = [name for i, name in enumerate(model.classes) if i not in examples.labels]
    if absent and model.gives_labels:
        warn(
            f"The sample has no image of {some_of(absent)}. Coverage holds only if the site's "
            "images come in the sample's mix of classes, so draw it at random from all of them."
        )


def recalibrated(
    trained: TrainedModel, local: Labelled, keep_detector: bool, warn: Warn
) -> TrainedModel:
    """Return the model with thresholds for the site that these images come from.

    The temperature stays, because fitting it to the same images would void the guarantee.
    """
    options = calibration_options(trained.config)
    if keep_detector and "thresholds" not in trained.guard:
        raise InputError("The run has no detector threshold to keep. Drop --keep-detector.")
    has_sets = local[0].logits.shape[1] > 0
    alpha = min(options.miscoverage, options.false_alarms) if has_sets else options.false_alarms
    if len(local[1]) < (needed := own_head.images_needed(alpha)):
        labelled = f"labelled images of the model's classes ({some_of(trained.classes)})"
        raise InputError(
            f"Recalibration needs {needed} {labelled if has_sets else 'images'}, and found "
            f"{len(local[1])}. About 200 are good."
        )
    return own_head.with_thresholds(trained, *local, keep_detector, warn)


def _with_own_head(
    trained: TrainedModel,
    task: WholeImageTask | None,
    examples: CachedExamples,
    local: Scored,
    keep_detector: bool,
    warn: Warn,
) -> tuple[TrainedModel, Scored, Notes]:
    """Return the model with a new head or decoder and new thresholds, and its fresh answers."""
    if task:
        result, local, notes = adapted(trained, task, examples, local, warn)
        fresh: Examples = examples
    else:
        result, fresh, notes = with_own_decoder(trained, examples, warn)
    result = own_head.with_thresholds(result, local.reading, local.labels, keep_detector, warn)
    return result, local if fresh is examples else Predictor(result).score(fresh), notes


def _require_labels(examples: CachedExamples) -> None:
    if len(examples) < FEWEST_TO_ADAPT:
        raise InputError(
            f"Adapting needs {FEWEST_TO_ADAPT} labelled images that are new to the model, and "
            f"found {len(examples)}. About 50 are good."
        )


def adapted(
    trained: TrainedModel, task: WholeImageTask, examples: CachedExamples, local: Scored, warn: Warn
) -> tuple[TrainedModel, Scored, Notes]:
    """Return the model with the head that cross-validation finds best, and what that found.

    With a new head, the examples' reading and scores are those of heads that never saw them.
    """
    folds, truths = own_head.folds_of(examples.units()), task.truths(examples)
    if "head.weight" not in trained.weights or not folds:
        why = "This model has no single linear head" if folds else "All images are of one patient"
        warn(f"{why}, so only the thresholds are fitted.")
        return trained, local, {"own_weight": 0}
    config, latents = trained.config, local.reading.latents
    heads = own_head.OwnHeads(task, config, latents, truths, examples.units(), folds)
    blend = heads.blended(task.solver.head_in(trained.weights))
    if blend.weight:
        trained, reading, scores = own_head.with_blend(trained, task, blend, local.reading, truths)
        local = local._replace(reading=reading, scores=scores)
    return (
        trained,
        local,
        {"own_weight": blend.weight, "before": blend.before, "after": blend.after},
    )


def sample_of(site: Site, used: UsedImages) -> tuple[Portion, dict[str, int]]:
    """Return the images to fit thresholds to, and how many were left out for each reason.

    A test split is spared where there are other images, so that `evaluate` can check the result.
    Images that only set the old thresholds are as good as new, since those are replaced.
    """
    [(images, scored)] = site.portions["test"]
    is_usable = images.has_label() | images.labels_images  # Classes are sifted later, by name.
    others = np.flatnonzero(~np.isin(images.digests, images.digests[scored]) & is_usable)
    fresh, left_out = used.without("calibrated").sift(images, others if len(others) else scored)
    return Portion(images, fresh), left_out


def stamp_of_sample(digests: Digests) -> str:
    """Return what tells whether a folder still holds the same sample."""
    return hashlib.sha256(np.sort(digests).tobytes()).hexdigest()


def _without_operating_point(trained: TrainedModel, decision: DecisionOptions) -> TrainedModel:
    """The old threshold means nothing for another positive, or another sensitivity."""
    old = trained.guard.get(DECISION, {})
    kept = {name: old[name] for name in old.keys() & {"finding_thresholds", "half_width"}}
    guard = {name: each for name, each in (trained.guard | {DECISION: kept}).items() if each}
    return replace(
        trained, config=trained.config.model_copy(update={"decision": decision}), guard=guard
    )


def _task_to_fit(
    predictor: Predictor, config: Config, keep_detector: bool, fits_head: bool
) -> WholeImageTask | None:
    """Return the task if it has a head and decisions, and refuse to fit what it lacks."""
    task = predictor.task if isinstance(predictor.task, WholeImageTask) else None
    meets = config.task_options.meets()
    if fits_head and task is None and Need.PLACES not in meets:
        raise InputError(
            f"task={config.task} has no head that a few labels can fit. Use `fedwild recalibrate` "
            "for its detector, or train on with `fedwild run --from RUN`."
        )
    for objection in about_decision(config):
        raise InputError(objection)
    predictor.require_detector("Adapting" if fits_head else "Recalibration")
    if keep_detector and task is None and not (fits_head or config.task_options.scores_cases()):
        raise InputError(
            f"task={config.task} has no prediction sets, so the detector's threshold is all that "
            "can change. Drop --keep-detector."
        )
    return task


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


def _metrics(trained: TrainedModel, local: Scored) -> dict[str, float | None]:
    guard = Guard.of(trained.config, trained.guard)
    counts = all_trust_counts(load_task(trained.config, trained.classes), guard, local)
    return {name: trust_metrics(counts)[name] for name in SHARES} | margin_metrics(counts)


def _write_copy(source: RunFolder, target: RunFolder, model: TrainedModel, notes: Notes) -> None:
    summary = _without_old_thresholds(source.summary())
    summary |= {"guard": model.describe_guard(), "recalibrated": notes}
    if "threshold" in (point := summary["guard"].get(DECISION, {})):
        summary[DECISION] = {"positive": model.config.decision.positive, **point}
    with target.locked():
        target.require_fit_for(model.config, resume=False)
        for file in (source.config_file, source.metrics_file):
            if file.exists():
                shutil.copyfile(file, target.path / file.name)
        if (config := source.config()).decision != model.config.decision:
            target.write_config(config.model_copy(update={"decision": model.config.decision}))
        model.save(target)
        target.write_summary(uuid.uuid4().hex, "completed", **summary)


def _without_old_thresholds(summary: Notes) -> Notes:
    """Drop the figures that were measured with the thresholds being replaced."""
    groups = ("domains", "sites", "held_out_sites")
    scores = [each for group in groups for each in summary.get(group, {}).values()]
    for score in [*scores, *filter(None, map(summary.get, ("all_seen", "all_unseen")))]:
        for key in ("ood_histogram", DECISION):
            for own in (score, score.get("by_patient", {}), *_subgroups(score)):
                own.pop(key, None)
        score.get("metrics", {}).update(dict.fromkeys(SHARES))
        for key in ("margin_recall", "margin_precision"):
            score.get("metrics", {}).pop(key, None)
        for row in score.get("by_class", {}).values():
            row.pop("coverage", None)
            row.pop("sets", None)
    stale = ("format", "status", "run", "ood", DECISION)
    return {key: value for key, value in summary.items() if key not in stale}


def _subgroups(score: Notes) -> list[Notes]:
    return [each for column in score.get("by_column", {}).values() for each in column.values()]
