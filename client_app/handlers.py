"""Turns a request's bytes into a reply's. Failures stay at the site; only refusals leave."""

import json
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from client_app import gate
from client_app.activity import Activity
from client_app.context import (
    ClientMethod,
    SiteContext,
    client_methods,
    receive_encoder,
    require_wide_update,
    sendable_metric_state,
    with_usage,
)
from client_app.evaluation import evaluate
from client_app.policy import Policy, load_policy
from client_app.resources import fingerprint, measure_device, survey
from client_app.site import NO_POLICY, NodeConfig, SimulatedSite, Site
from fedwild.config.schema import Config, Trait
from fedwild.data.classes import class_key
from fedwild.data.used import record_use
from fedwild.errors import (
    OUT_OF_MEMORY,
    FileExceedsMemory,
    InputError,
    Refusal,
    is_disk_full,
    is_out_of_memory,
)
from fedwild.messages import batching, wire
from fedwild.messages.channels import CORE_CHANNELS, FINGERPRINT, SURVEY
from fedwild.messages.protocol import ENCODER_STEP, PROTOCOL, Profile, Request
from fedwild.messages.wire import Payload, pack_json, scalars, unpack_json, weights_of
from fedwild.planning.soundness import require_sound
from fedwild.plugins.loading import config_with_plugins, load_trusted
from fedwild.training.trainer import Stepper, Trainer

Methods = Sequence[ClientMethod[Any]]


def answer_for(context: SiteContext, methods: Methods) -> Callable[[], Payload]:
    """Return what makes the reply to the request's step."""
    step, site, encoder = context.request.step, context.site, context.config.model.frozen_encoder
    steps: dict[str, Callable[[], Payload]] = {"hello": lambda: _hello(context)}
    steps["evaluate"] = lambda: evaluate(context, methods)
    if encoder:
        steps[ENCODER_STEP] = lambda: receive_encoder(encoder, context.inbox, site.cache)
    # A held-out site must not shape the model in any way.
    if not site.held_out:
        # A deployed site's images may change from one round to the next.
        if step in ("enrol", "evaluate") or (step == "train" and not site.is_simulated):
            record_use(site.policy.state, context.request.run, site.data)
        if step in (FINGERPRINT.step, SURVEY.step):  # The run may have no classes yet.
            _require_enough(context, len(site.data.without_labels()))
        elif step not in (*steps, "enrol"):
            _require_enough(context, _training_images(context))
        steps["enrol"] = lambda: _enrol(context)
        steps[FINGERPRINT.step] = lambda: {FINGERPRINT.name: fingerprint(context)}
        steps[SURVEY.step] = lambda: {SURVEY.name: survey(context)}
        steps["train"] = lambda: with_usage(context.config, lambda: _train(context, methods))
        if step not in steps:
            steps |= {name: own for method in methods for name, own in method.steps().items()}
    if step not in steps:
        raise Refusal(f"It has no step '{step}' in this run.")
    return steps[step]


def _hello(context: SiteContext) -> Payload:
    site, policy = context.site, context.site.policy
    profile = Profile(
        name=policy.name,
        domain=policy.domain,
        held_out=site.held_out,
        level=policy.device.level,
        device=context.device.type,
    )
    if not (site.is_simulated or site.held_out):
        profile = profile.model_copy(update=measure_device(context))
    return {"profile": pack_json(profile.model_dump(mode="json"))}


def _enrol(context: SiteContext) -> Payload:
    site = context.site
    site.report_data_problems()
    has_list = context.request.classes or not context.task.options.has_classes()
    is_all_train = not (has_list or context.config.providers(Trait.USES_UNLABELLED))
    count = site.data.count("train") if is_all_train else _training_images(context)
    _require_enough(context, count)
    reply = {"count": scalars(images=count)}
    if not has_list:
        names = site.class_names()
        reply["classes"] = pack_json(names) | scalars(
            withheld=len(_withheld_classes(context, names))
        )
    return reply


def _training_images(context: SiteContext) -> int:
    if context.config.providers(Trait.USES_UNLABELLED):
        return len(context.site.data.without_labels())
    return len(context.all_images("train"))


def _withheld_classes(context: SiteContext, sent: Sequence[str]) -> list[str]:
    shown = context.site.data.per_class()
    rare = [
        name for name in context.site.data.classes if name not in sent and shown[class_key(name)]
    ]
    if rare:
        context.site.warn(
            f"These classes have under {context.min_images} images, so their names stay here: "
            f"{', '.join(rare)}. They are learnt only if another site or the run names them, or "
            "if you list them under `classes` in the policy."
        )
    return rare


def _require_enough(context: SiteContext, count: int, kind: str = "training") -> None:
    if count < context.min_images:
        remedy = " To study tiny sites, add sites.policy=open." * context.site.is_simulated
        if context.site.data.count("unlabelled") > count:
            remedy = " Most of its images have no labels, and this run's methods need them."
        raise Refusal(
            f"It has fewer than {context.min_images} {kind} images for this run, which is its "
            f"policy's min_images.{remedy}"
        )


def _train(context: SiteContext, methods: Methods) -> Payload:
    config, request = context.config, context.request
    if reply := next(filter(None, (method.train_instead() for method in methods)), None):
        return reply
    if request.level < context.site.policy.device.level:
        raise Refusal(f"Its device budget is level {context.site.policy.device.level}.")
    if labelled := len(context.all_images("train")):
        # A site may have no labels at all, but a few would stand out among unlabelled images.
        _require_enough(context, labelled, "labelled")
    for method in methods:
        context.weights = method.adopt(context.weights)
    trainer = Trainer(
        model=context.model(),
        task=context.task,
        examples=context.examples("train"),
        options=config.train,
        lr=config.train.lr_in(request.round, config.rounds),
        generator=context.generator("order"),
        device=context.device,
        hooks=methods,
        stepper=next(filter(None, (method.stepper() for method in methods)), Stepper()),
    )
    reply = {}
    if context.site.data.count("val") and config.holds_full_model(request.level):
        reply["progress"] = sendable_metric_state(context, trainer.model, "val")
    reply |= trainer.fit()
    require_wide_update(context, trainer)
    weights = weights_of(trainer.model)
    for method in methods:
        weights = method.withhold(trainer, weights)
    return {"weights": weights, **reply}


DISK_FULL = "Its disk is full."
UNSPECIFIC_FAILURE = "It failed. The reason is in the site's own log."
BAD_POLICY = "Its policy file cannot be used. The reason is in the site's own log."
BAD_DATA = "Its data or records cannot be used. The reason is in the site's own log."


def respond_to_all(body: bytes, node_config: NodeConfig) -> bytes:
    """Answer a message or a batch of them."""
    if body.startswith(batching.MARK):
        return batching.pack([respond(each, node_config) for each in batching.unpack(body)])
    return respond(body, node_config)


def respond_as_simulated(body: bytes) -> bytes:
    """Answer as the simulated site that the request names."""
    return respond(body, {"partition-id": 0})


def respond(body: bytes, node_config: NodeConfig) -> bytes:
    """Answer as the site in the node's `policy` or, on a simulated node, in the request."""
    simulated = _is_simulated(node_config)
    policy = request = None
    try:
        inbox = wire.decode(body)
        request = Request.model_validate(unpack_json(inbox.pop("request")))
        policy = None if simulated else _own_policy(node_config)
        site = _site(request, policy)
        policy = site.policy
        with policy.private_state():
            policy.admit(site.config)
            with site.activity.working(request):
                context = SiteContext(request, inbox, site)
                methods = client_methods(context)
                return gate.release(context, methods, answer_for(context, methods))
    except Refusal as refusal:
        reason = str(refusal)
    except InputError as error:
        if not simulated:
            print(f"Error: {error}", file=sys.stderr)
        reason = f"It failed: {error}" if simulated else BAD_DATA if policy else BAD_POLICY
    except Exception as error:
        if isinstance(error, FileExceedsMemory) or is_out_of_memory(error):
            if not simulated:
                print(f"Error: {error!r}", file=sys.stderr)
            return _refusal(OUT_OF_MEMORY, policy, request, simulated)
        # Exception text may name files or patients.
        traceback.print_exc(file=sys.stderr)
        kind = DISK_FULL if is_disk_full(error) else UNSPECIFIC_FAILURE
        reason = f"It failed: {error!r}" if simulated else kind
    return _refusal(reason, policy, request, simulated)


def _is_simulated(node_config: NodeConfig) -> bool:
    return "policy" not in node_config and "partition-id" in node_config


def _own_policy(node_config: NodeConfig) -> Policy:
    if "policy" not in node_config:
        raise Refusal(NO_POLICY)
    return load_policy(Path(str(node_config["policy"])))


def _site(request: Request, policy: Policy | None) -> Site:
    if request.protocol != PROTOCOL:
        raise Refusal(f"It speaks protocol {PROTOCOL}, not {request.protocol}. Upgrade FedWild.")
    if policy:
        return Site(policy, _read_config(request.config, policy.permitted_plugins))
    known, document = _simulated_sites(request.run), json.dumps(request.config)
    if document not in known:
        known[document] = _read_config(request.config, load_trusted), {}
    config, sites = known[document]
    if request.site not in sites:
        sites[request.site] = SimulatedSite(request, config)
    return sites[request.site]


@lru_cache(maxsize=1)
def _simulated_sites(run: str) -> dict[str, tuple[Config, dict[str | None, Site]]]:
    """Each config of a run, with its sites. Files and plug-ins may change between runs."""
    return {}


def _read_config(document: dict[str, Any], load: Callable[[list[str]], list[str]]) -> Config:
    try:
        require_sound(config := config_with_plugins(document, load))
    except InputError as error:
        raise Refusal(f"It cannot use the run's config: {error}") from None
    return config


def _refusal(reason: str, policy: Policy | None, request: Request | None, simulated: bool) -> bytes:
    reply = {"refusal": pack_json({"site": policy and policy.name, "reason": reason})}
    if not simulated:
        print(f"Refused a request: {reason}", file=sys.stderr)
    if policy and request:
        # With a damaged log or a full disk, the server must still learn why the site is silent.
        with suppress(Refusal, OSError), policy.private_state():
            if not simulated:
                Activity(policy.state).refused(request, reason)
            specs = {spec.name: spec for spec in CORE_CHANNELS}
            return gate.send(policy, request, reply, specs, {}, simulated)
    return wire.encode(reply)
