"""Scores a model on a site's own images."""

from collections.abc import Sequence
from typing import Any

from client_app.methods import SitePart
from client_app.personal import personal_model
from client_app.visit import Visit
from fedwild.adaptation import Adaptation, sample_of
from fedwild.channels import SAMPLES, SHARED_METRICS
from fedwild.methods import Trait
from fedwild.payload import Payload, nest, scalars
from fedwild.samples import Sheet, draw_samples
from fedwild.training.inference import measure_batch_norm, tally_of
from fedwild.trust.guard import Guard
from fedwild.trust.readings import Probe
from fedwild.trust.scoring import score
from fedwild.trust.tallies import confusion_counts, trust_tally


def evaluate(visit: Visit, parts: Sequence[SitePart[Any]]) -> Payload:
    """Answer the run's last step, with the model as the site would use it."""
    config, shared = visit.config, visit.model()
    if not config.holds_full_model(visit.request.level):
        # The full model's statistics are wrong for a slice of it.
        measure_batch_norm(shared, visit.task, visit.examples("train"))
    model, guard = shared, Guard.of(config, visit.inbox)
    if config.providers(Trait.PERSONALISES) and not visit.site.held_out:
        model, guard = personal_model(visit, parts)
    probe = Probe(model)
    if adaptation := Adaptation.of(config):
        probe = adaptation.probe(model, sample_of(visit.images("test")))
    test, reading, labels = score(probe, guard, visit.task, visit.examples("test"))
    verdict = guard(reading)
    left_out = scalars(left_out=visit.site.data.count("test") - len(labels))
    reply = {
        "metrics": nest(val=tally_of(model, visit.task, visit.examples("val")), test=test),
        "trust": trust_tally(guard, verdict, labels) | left_out,
    }
    if SHARED_METRICS.name in config.channels():
        reply[SHARED_METRICS.name] = tally_of(shared, visit.task, visit.examples("test"))
    # It would show how many images of each class the site has, which secure sums hide.
    if model.classes and not visit.config.providers(Trait.MASKS_SUMS):
        reply["confusion"] = confusion_counts(verdict.probabilities, labels)
    if (spec := config.channels().get(SAMPLES)) and visit.site.policy.permits(spec):
        sheet = Sheet.of(visit.config)
        reply[SAMPLES] = draw_samples(sheet, probe.network, visit.task, visit.images("test"))
    visit.forget_run()
    return reply
