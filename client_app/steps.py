"""The steps that every run has: hello, enrol, train and evaluate."""

from collections.abc import Callable, Sequence
from typing import Any

from client_app.encoder import receive_encoder
from client_app.evaluation import evaluate, split_tally
from client_app.methods import SitePart
from client_app.resources import measure_device
from client_app.usage import with_usage
from client_app.visit import Visit
from fedwild.data.classes import class_key
from fedwild.data.used import record_use
from fedwild.errors import Refusal
from fedwild.methods import Trait
from fedwild.payload import Payload, pack_json, scalars, weights_of
from fedwild.protocol import ENCODER_STEP, Profile
from fedwild.training.trainer import Stepper, Trainer

Parts = Sequence[SitePart[Any]]


def answer_for(visit: Visit, parts: Parts) -> Callable[[], Payload]:
    """Return what makes the reply to the request's step."""
    steps: dict[str, Callable[[], Payload]] = {"hello": lambda: _hello(visit)}
    steps["evaluate"] = lambda: evaluate(visit, parts)
    if encoder := visit.config.model.frozen_encoder:
        steps[ENCODER_STEP] = lambda: receive_encoder(encoder, visit.inbox, visit.site.cache)
    # A held-out site must not shape the model in any way.
    if not visit.site.held_out:
        if visit.request.step in ("enrol", "train", "evaluate"):
            record_use(visit.site.policy.state, visit.request.run, visit.site.data)
        if visit.request.step not in ("hello", "enrol", "evaluate", ENCODER_STEP):
            _require_enough(visit, _training_images(visit))
        steps["enrol"] = lambda: _enrol(visit)
        steps["train"] = lambda: with_usage(visit.config, lambda: _train(visit, parts))
        steps |= {name: step for part in parts for name, step in part.steps().items()}
    if visit.request.step not in steps:
        raise Refusal(f"It has no step '{visit.request.step}' in this run.")
    return steps[visit.request.step]


def _hello(visit: Visit) -> Payload:
    site, policy = visit.site, visit.site.policy
    profile = Profile(
        name=policy.name, domain=policy.domain, held_out=site.held_out, level=policy.device.level
    )
    if not (site.is_simulated or site.held_out):
        profile = profile.model_copy(update=measure_device(visit))
    return {"profile": pack_json(profile.model_dump(mode="json"))}


def _enrol(visit: Visit) -> Payload:
    site = visit.site
    site.report_data_problems()
    has_list = visit.request.classes or not visit.task.card.has_classes()
    is_all_train = not (has_list or visit.config.providers(Trait.USES_UNLABELLED))
    count = site.data.count("train") if is_all_train else _training_images(visit)
    _require_enough(visit, count)
    reply = {"count": scalars(images=count)}
    if not has_list:
        names = site.class_names()
        reply["classes"] = pack_json(names) | scalars(withheld=len(_withheld_classes(visit, names)))
    return reply


def _training_images(visit: Visit) -> int:
    if visit.config.providers(Trait.USES_UNLABELLED):
        return len(visit.site.data.without_labels())
    return len(visit.all_images("train"))


def _withheld_classes(visit: Visit, sent: Sequence[str]) -> list[str]:
    shown = visit.site.data.per_class()
    rare = [name for name in visit.site.data.classes if name not in sent and shown[class_key(name)]]
    if rare:
        visit.site.warn(
            f"These classes have under {visit.min_images} images, so their names stay here: "
            f"{', '.join(rare)}. They are learnt only if another site or the run names them, or "
            "if you list them under `classes` in the policy."
        )
    return rare


def _require_enough(visit: Visit, count: int, kind: str = "training") -> None:
    if count < visit.min_images:
        remedy = " To study tiny sites, add sites.policy=open." * visit.site.is_simulated
        raise Refusal(
            f"It has fewer than {visit.min_images} {kind} images for this run, which is its "
            f"policy's min_images.{remedy}"
        )


def _train(visit: Visit, parts: Parts) -> Payload:
    config, request = visit.config, visit.request
    if request.level < visit.site.policy.device.level:
        raise Refusal(f"Its device budget is level {visit.site.policy.device.level}.")
    if labelled := len(visit.all_images("train")):
        # A site may have no labels at all, but a few would stand out among unlabelled images.
        _require_enough(visit, labelled, "labelled")
    for part in parts:
        visit.weights = part.adopt(visit.weights)
    trainer = Trainer(
        model=visit.model(),
        task=visit.task,
        examples=visit.examples("train"),
        options=config.train,
        lr=config.train.lr_in(request.round, config.rounds),
        generator=visit.generator("order"),
        device=visit.device,
        hooks=parts,
        stepper=next(filter(None, (part.stepper() for part in parts)), Stepper()),
    )
    reply = {}
    if visit.site.data.count("val") and config.holds_full_model(request.level):
        reply["progress"] = split_tally(visit, trainer.model, "val")
    reply |= trainer.fit()
    _require_wide_update(visit, trainer)
    weights = weights_of(trainer.model)
    for part in parts:
        weights = part.withhold(trainer, weights)
    return {"weights": weights, **reply}


def _require_wide_update(visit: Visit, trainer: Trainer) -> None:
    """Refuse an update that so few images made that they could be read from it."""
    train, stepped_on = visit.config.train, len(trainer.stepped_on)
    if visit.config.providers(Trait.TRAINS_PRIVATELY):
        # The size of a Poisson sample is secret, so the plan is judged in its place.
        stepped_on = train.epochs * train.batch_size * (train.max_steps or visit.min_images)
    if 0 < stepped_on < visit.min_images:
        raise Refusal(
            f"Its update would come from fewer than {visit.min_images} images, which is its "
            "policy's min_images. Raise train.max_steps or train.batch_size."
        )
