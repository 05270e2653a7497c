"""Scores a model on a site's own images."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from client_app.methods import SitePart
from client_app.personal import personal_model
from client_app.visit import Visit
from fedwild.adaptation import Adaptation, sample_of
from fedwild.channels import SAMPLES, SHARED_METRICS
from fedwild.data.contract import Examples, Split
from fedwild.data.selected import Selected
from fedwild.methods import Trait
from fedwild.payload import Channel, Payload, nest, scalars
from fedwild.samples import Sheet, draw_samples
from fedwild.tasks.cards import Need
from fedwild.training.inference import batches, measure_batch_norm, tally_of
from fedwild.trust.guard import Guard
from fedwild.trust.membership import SCORES, rank_counts
from fedwild.trust.readings import Probe
from fedwild.trust.scoring import score
from fedwild.trust.tallies import confusion_counts, trust_tally
from models.network import Network

MOST_IMAGES_RANKED = 500
"""Of each split. More would narrow the membership figure's interval by little."""


def evaluate(visit: Visit, parts: Sequence[SitePart[Any]]) -> Payload:
    """Answer the run's last step, with the model as the site would use it."""
    config, shared = visit.config, visit.model()
    model, guard, reply = shared, Guard.of(config, visit.inbox), Payload()
    if not config.holds_full_model(visit.request.level):
        # The full model's statistics are wrong for a slice of it.
        measure_batch_norm(shared, visit.task, visit.examples("train"))
    elif not (visit.site.held_out or config.providers(Trait.NOISES_STATISTICS)):
        reply["membership"] = _membership(visit, Probe(shared), guard)
    if config.providers(Trait.PERSONALISES) and not visit.site.held_out:
        model, guard = personal_model(visit, parts)
    probe, images = Probe(model), visit.all_images("test")
    if adaptation := Adaptation.of(config):
        probe = adaptation.probe(model, sample_of(images))
    test, reading, labels = score(probe, guard, visit.task, visit.as_inputs(images))
    verdict = guard(reading)
    trust = trust_tally(guard, verdict, labels)
    trust["reliability"] = _without_lone_confidences(trust["reliability"], visit.min_images)
    val = split_tally(visit, model, "val")
    reply["metrics"] = nest(val=val, test=_sendable(visit, test, len(images)))
    reply["trust"] = trust | scalars(left_out=visit.site.data.count("test") - len(labels))
    if SHARED_METRICS.name in config.channels():
        reply[SHARED_METRICS.name] = split_tally(visit, shared, "test")
    # It would show how many images of each class the site has, which secure sums hide.
    if model.classes and not visit.config.providers(Trait.MASKS_SUMS):
        reply["confusion"] = confusion_counts(verdict.probabilities, labels)
    if (spec := config.channels().get(SAMPLES)) and visit.site.policy.permits(spec):
        reply[SAMPLES] = draw_samples(Sheet.of(config), probe.network, visit.task, images)
    visit.forget_run()
    return reply


def split_tally(visit: Visit, model: Network, split: Split) -> Channel:
    """Return the state of the model's metrics on a split, as it may leave."""
    images = visit.all_images(split)
    return _sendable(visit, tally_of(model, visit.task, visit.as_inputs(images)), len(images))


def _sendable(visit: Visit, tally: Channel, images: int) -> Channel:
    """Counts may leave however few the images are. A sum, such as of depth errors, may not."""
    if images >= visit.min_images or all(each.equal(each.round()) for each in tally.values()):
        return tally
    return visit.task.empty_tally()


def _without_lone_confidences(reliability: Tensor, least: int) -> Tensor:
    """Put a bin's middle in place of its images' confidences, where those are too few to sum."""
    images, confidence, right = reliability
    middles = (torch.arange(len(images)) + 0.5) / len(images)
    return torch.stack([images, confidence.where(images >= least, images * middles), right])


def _membership(visit: Visit, probe: Probe, guard: Guard) -> Channel:
    """Rank training images among those that no weight and no detector was fitted to."""
    others: tuple[Split, ...] = ("val", "calibration", "test")
    trained = _scores(visit, probe, guard, visit.images("train"))
    fresh = torch.cat([_scores(visit, probe, guard, visit.all_images(each)) for each in others], 1)
    return {name: rank_counts(*pair) for name, *pair in zip(SCORES, trained, fresh, strict=True)}


@torch.no_grad()
def _scores(visit: Visit, probe: Probe, guard: Guard, images: Examples) -> Tensor:
    """Return a row for each of `SCORES`, with a column for each of a sample of the images."""
    order = torch.randperm(len(images), generator=visit.generator("membership"))
    rows = order[:MOST_IMAGES_RANKED].numpy()
    sample = visit.as_inputs(Selected(images, rows, images.labels[rows]))
    has_loss, columns = Need.PLAIN_LOSS in visit.task.card.meets(), [torch.zeros(2, 0)]
    for batch in batches(visit.task, sample, probe.device):
        forward, reading = probe.observe(batch.images)
        ood_score = guard.thresholded_scores(reading.on_cpu())[0]
        loss = visit.task.losses(probe.network, forward, batch) if has_loss else 0 * ood_score
        columns.append(torch.stack([ood_score, loss.cpu()]))
    return torch.cat(columns, dim=1)
