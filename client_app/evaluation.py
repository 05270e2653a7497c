"""Scores a model on a site's own images."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from client_app.context import ClientMethod, SiteContext, sendable_metric_state
from client_app.own_data import OwnData, keep_personal, personal_folder
from client_app.policy import CASES, RESULTS, WORST_CASES
from fedwild.adaptation import Adaptation, sample_of
from fedwild.config.schema import Need, Trait
from fedwild.data.contract import Examples, Split
from fedwild.data.domain import CachedExamples, Selected
from fedwild.errors import InputError
from fedwild.messages.channels import (
    CASE_COUNTS,
    MASKED_CASES,
    MASKED_CONFUSION,
    NOISED_CLASSES,
    OWN_BALANCED,
    SAMPLES,
    SHARED_METRICS,
)
from fedwild.messages.wire import Channel, Payload, nest, scalars, stamp_of, weights_of
from fedwild.runs.assessment import described
from fedwild.runs.folder import RunFolder
from fedwild.runs.trained_model import TrainedModel
from fedwild.storage import write_atomically, write_json
from fedwild.tasks.cases import Cases
from fedwild.tasks.evidence import evidence_counts, no_cases
from fedwild.tasks.image_cases import cases_of
from fedwild.tasks.samples import Sheet, draw_samples
from fedwild.tasks.whole_image import WholeImageTask
from fedwild.training.task import batches, measure_batch_norm
from fedwild.trust.estimates import balanced
from fedwild.trust.guard import Guard
from fedwild.trust.metrics import SCORES, rank_counts
from fedwild.trust.readings import Probe
from fedwild.trust.scoring import Scored, all_trust_counts, class_rates, confusion_counts, score
from models.network import Network


def personal_model(
    context: SiteContext, methods: Sequence[ClientMethod[Any]]
) -> tuple[Network, Guard]:
    """Return the site's own model and guard, which are stored like a run in its state folder."""
    if (trained := _stored(personal_folder(context), stamp_of(context.inbox["weights"]))) is None:
        keep_personal(context, trained := _fitted(context, methods))
    model = context.model_spec.loaded(trained.weights, context.device)
    return model, Guard.of(context.config, trained.guard)


def _stored(folder: RunFolder, shared: str) -> TrainedModel | None:
    """A step that is asked again finds the model, but no longer the memory that it came from."""
    try:
        return TrainedModel.load(folder) if folder.summary()["made_from"] == shared else None
    except InputError:
        return None


def _fitted(context: SiteContext, methods: Sequence[ClientMethod[Any]]) -> TrainedModel:
    for method in methods:
        context.weights = method.adopt(context.weights)
    model = context.model()
    for method in methods:
        method.personalise(model)
    guard: Payload = {}
    for method in methods:
        guard |= method.fit_guard(Probe(model), guard)
    return TrainedModel(context.config, context.request.classes, weights_of(model), guard)


MOST_IMAGES_RANKED = 500
"""Of each split. More would narrow the membership figure's interval by little."""


def evaluate(context: SiteContext, methods: Sequence[ClientMethod[Any]]) -> Payload:
    """Answer the run's last step, with the model as the site would use it."""
    config, shared = context.config, context.model()
    model, probe, guard = _as_used(context, methods, shared)
    reply, images = Payload(), context.all_images("test")
    is_exact = not (context.site.held_out or config.providers(Trait.NOISES_STATISTICS))
    if is_exact and config.holds_full_model(context.request.level):
        reply["membership"] = _membership(context, Probe(shared), Guard.of(config, context.inbox))
    if cases := cases_of(probe, guard, context.task, images):
        scored = _keep_cases(context, cases)
    else:
        scored = score(probe, guard, context.task, context.as_inputs(images))
    test, reading, labels, scores = scored
    verdict = guard(reading)
    trust = all_trust_counts(context.task, guard, scored, context.min_images)
    trust["reliability"] = _without_lone_confidences(trust["reliability"], context.min_images)
    val = sendable_metric_state(context, model, "val")
    reply["metrics"] = nest(
        val=val, test=context.task.sendable(test, len(images), context.min_images)
    )
    reply["trust"] = trust | scalars(left_out=context.site.data.count("test") - len(labels))
    if SHARED_METRICS.name in config.channels():
        reply[SHARED_METRICS.name] = sendable_metric_state(context, shared, "test")
    if "confusion" in config.channels():
        reply |= _by_class(context, confusion_counts(guard, verdict, labels))
    if CASE_COUNTS.name in config.channels():
        reply |= _evidence(context, guard, scores)
    if isinstance(context.task, WholeImageTask) and (len(images) or len(context.images("train"))):
        found = OwnData(context, probe, guard).findings()
        reply |= {name: each for name, each in found.items() if name in config.channels()}
    if (spec := config.channels().get(SAMPLES)) and context.site.policy.permits(spec):
        reply[SAMPLES] = draw_samples(Sheet.of(config), probe.network, context.task, images)
    if not context.site.is_simulated:
        _keep_result(context, guard, scored)
    context.forget_run()
    return reply


def _keep_cases(context: SiteContext, cases: Cases) -> Scored:
    """Leave the site each test case's scores, and pictures of the worst."""
    state = context.site.policy.state
    write_atomically(state / CASES, cases.table(), mode=0o600)
    write_atomically(state / WORST_CASES, cases.sheet(), mode=0o600)
    return cases.scored


def _keep_result(context: SiteContext, guard: Guard, scored: Scored) -> None:
    """Leave the site its exact figures and, unless it was sent only a slice, the shared model."""
    config, task, request = context.config, context.task, context.request
    folder = RunFolder(context.site.policy.state / RESULTS / request.run)
    folder.path.mkdir(parents=True, exist_ok=True)
    if config.holds_full_model(request.level):
        channels = context.received_guard()
        trained = TrainedModel(config, request.classes, context.inbox["weights"], channels)
        trained.save_alone(folder, request.run, context.site.cache, site=context.site.policy.name)
    images, counts = context.all_images("test"), []
    if isinstance(task, WholeImageTask) and isinstance(images, CachedExamples):
        counts.append(evidence_counts(task, guard.decision, scored.scores, images, (), 1))
    figures = described(task, guard, scored, counts, ()) if len(images) else {"n": 0, "metrics": {}}
    write_json(folder.own_results_file, {"format": 1, "headline": task.headline, **figures})


def _evidence(context: SiteContext, guard: Guard, scores: Tensor) -> Payload:
    """Only the site's policy can let a column of its tables be told."""
    task, images = cast(WholeImageTask, context.task), context.all_images("test")
    by = [k if context.site.policy.reports_by(k) else "" for k in context.config.report.by]
    own = cast(CachedExamples, images)
    return evidence_counts(task, guard.decision, scores, own, by, context.min_images)


def counts_to_mask(context: SiteContext, methods: Sequence[ClientMethod[Any]]) -> Payload:
    """Return the counts by class that `evaluate` keeps back under secure sums."""
    _, probe, guard = _as_used(context, methods, context.model())
    images = context.as_inputs(context.all_images("test"))
    _, reading, labels, scores = score(probe, guard, task := context.task, images)
    none = no_cases(cast(WholeImageTask, task))
    reply = {MASKED_CASES.name: _evidence(context, guard, scores).get(CASE_COUNTS.name, none)}
    if MASKED_CONFUSION.name in context.config.channels():
        reply[MASKED_CONFUSION.name] = confusion_counts(guard, guard(reading), labels)
    return reply


def _as_used(
    context: SiteContext, methods: Sequence[ClientMethod[Any]], shared: Network
) -> tuple[Network, Probe, Guard]:
    """Return the site's model, its probe after any adaptation, and its guard."""
    config = context.config
    model, guard = shared, Guard.of(config, context.inbox)
    if not config.holds_full_model(context.request.level) and config.train.batch_norm == "learnt":
        # The full model's statistics are wrong for a slice of it.
        measure_batch_norm(shared, context.task, context.examples("train"))
    if config.providers(Trait.PERSONALISES) and not context.site.held_out:
        model, guard = personal_model(context, methods)
    if adaptation := Adaptation.of(config):
        return model, adaptation.probe(model, sample_of(context.all_images("test"))), guard
    return model, Probe(model), guard


def _by_class(context: SiteContext, confusion: Channel) -> Payload:
    """Return as much of the confusion matrix as the run's protections allow."""
    matrix = confusion["counts"]
    right, cases = matrix.diagonal().clone(), matrix.sum(dim=1)
    if NOISED_CLASSES.name in context.config.channels():
        return {NOISED_CLASSES.name: {"right": right, "wrong": cases - right}}
    if not context.config.providers(Trait.MASKS_SUMS):
        return {"confusion": confusion}
    if cases.sum() < context.min_images:
        return {}
    # Secure sums hide the size of each class, which an interval or an exact ratio would show.
    own = balanced(dict(zip(context.task.classes, class_rates(matrix), strict=True)))
    figures = scalars(
        percent=round(100 * (own.value or 0)),
        classes=int(cases.count_nonzero()),
        is_better=bool(own.is_better),
    )
    return {OWN_BALANCED.name: figures}


def _without_lone_confidences(reliability: Tensor, least: int) -> Tensor:
    """Put a bin's middle in place of its images' confidences, where those are too few to sum."""
    images, confidence, right = reliability
    middles = (torch.arange(len(images)) + 0.5) / len(images)
    return torch.stack([images, confidence.where(images >= least, images * middles), right])


def _membership(context: SiteContext, probe: Probe, guard: Guard) -> Channel:
    """Rank training images among those that no weight and no detector was fitted to."""
    others: tuple[Split, ...] = ("val", "calibration", "test")
    if context.config.providers(Trait.SOLVES_HEAD):
        others = ("test",)
    trained = _scores(context, probe, guard, context.images("train"))
    fresh = torch.cat(
        [_scores(context, probe, guard, context.all_images(each)) for each in others], 1
    )
    return {name: rank_counts(*pair) for name, *pair in zip(SCORES, trained, fresh, strict=True)}


@torch.no_grad()
def _scores(context: SiteContext, probe: Probe, guard: Guard, images: Examples) -> Tensor:
    """Return a row for each of `SCORES`, with a column for each of a sample of the images."""
    order = torch.randperm(len(images), generator=context.generator("membership"))
    rows = order[:MOST_IMAGES_RANKED].numpy()
    sample = context.as_inputs(Selected(images, rows, images.labels[rows]))
    task, columns = context.task, [torch.zeros(2, 0)]
    has_loss = Need.PLAIN_LOSS in task.options.meets()
    for batch in batches(task, sample, probe.device):
        forward, reading = probe.observe(batch.images)
        ood_score = guard.thresholded_scores(reading.on_cpu())[0]
        loss = task.losses(probe.network, forward, batch) if has_loss else 0 * ood_score
        columns.append(torch.stack([ood_score, loss.cpu()]))
    scores = torch.cat(columns, dim=1)
    if task.for_guard() is not task:
        scores[0] = guard.thresholded_scores(probe.read_labelled(task, sample)[0])[0]
    return scores
