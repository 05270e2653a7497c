"""Scores a model on a site's own images."""

import torch

from client_app.visit import Visit
from fedwild.channels import SAMPLES
from fedwild.methods import Trait
from fedwild.payload import Payload, nest, scalars
from fedwild.samples import Sheet, draw_samples
from fedwild.training.inference import batches, tally_of
from fedwild.trust.guard import Guard
from fedwild.trust.readings import Probe
from fedwild.trust.scoring import score
from fedwild.trust.tallies import confusion_counts, trust_tally
from models.network import Network


def evaluate(visit: Visit) -> Payload:
    """Answer the run's last step."""
    model = visit.model()
    if not visit.config.holds_full_model(visit.request.level):
        _adapt_batch_norm(visit, model)
    guard = Guard.of(visit.config, visit.inbox)
    test, reading, labels = score(Probe(model), guard, visit.task, visit.examples("test"))
    verdict = guard(reading)
    left_out = scalars(left_out=visit.site.data.count("test") - len(labels))
    reply = {
        "metrics": nest(val=tally_of(model, visit.task, visit.examples("val")), test=test),
        "trust": trust_tally(guard, verdict, labels) | left_out,
    }
    # It would show how many images of each class the site has, which secure sums hide.
    if model.classes and not visit.config.providers(Trait.MASKS_SUMS):
        reply["confusion"] = confusion_counts(verdict.probabilities, labels)
    if SAMPLES in visit.config.channels() and visit.site.policy.permits(SAMPLES):
        sheet = Sheet.of(visit.config)
        reply[SAMPLES] = draw_samples(sheet, model, visit.task, visit.images("test"))
    visit.forget_run()
    return reply


def _adapt_batch_norm(visit: Visit, model: Network) -> None:
    """The full model's statistics are wrong for a slice of it, so measure the slice's own."""
    if len(examples := visit.examples("train")) > 1:
        images = (batch.images for batch in batches(visit.task, examples, visit.device))
        torch.optim.swa_utils.update_bn((each for each in images if len(each) > 1), model)
