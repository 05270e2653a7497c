"""The one way out of a site: checks the policy, debits the budget, and logs what leaves."""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from client_app.context import ClientMethod, SiteContext
from client_app.policy import Policy
from fedwild.config.schema import Trait
from fedwild.errors import Refusal
from fedwild.messages import wire
from fedwild.messages.channels import ANY_STEP, ChannelSpec
from fedwild.messages.protocol import Request
from fedwild.messages.wire import Payload, scalars
from fedwild.privacy.egress import EgressLog, Entry, Protection


def release(
    context: SiteContext, methods: Sequence[ClientMethod[Any]], answer: Callable[[], Payload]
) -> bytes:
    """Return the bytes of the reply that `answer` makes, once they may be sent."""
    request, specs = context.request, context.config.channels()
    if request.step == "enrol":
        _check_whole_run(context)
    costs = [cost for method in methods if (cost := method.cost())]
    private = {channel for cost in costs for channel in cost.channels}

    def protected() -> Payload:
        reply = _permitted(context, answer(), private)
        for method in methods:
            reply = method.protect(reply)
        return reply

    if costs:
        mechanisms = [cost.mechanism for cost in costs]
        body = context.ledger.release(
            _retry_key(context),
            request.step + "".join(cost.part for cost in costs),
            mechanisms,
            lambda: wire.encode(protected()),
            run=request.run,
        )
        spent = scalars(epsilon=context.ledger.spent(), delta=context.ledger.stated_delta())
        reply = wire.decode(body) | {"budget": spent}
        # The policy may have changed since a kept output was made.
        reply = _permitted(context, reply, private)
    else:
        reply = protected()
    protections: dict[str, Protection] = {}
    for method in methods:
        reply, masked = method.conceal(reply)
        protections |= dict.fromkeys(masked, "masked")
    if context.site.policy.privacy.require_secure_sum:
        for name in sorted(reply.keys() - protections.keys()):
            if specs[name].summed:
                raise Refusal(f"The channel '{name}' may not leave this site unmasked.")
    protections |= dict.fromkeys(private, "dp")
    return send(context.site.policy, request, reply, specs, protections, context.site.is_simulated)


def send(
    policy: Policy,
    request: Request,
    reply: Payload,
    specs: Mapping[str, ChannelSpec],
    protections: Mapping[str, Protection],
    simulated: bool,
) -> bytes:
    """Log every channel, and return exactly the bytes that were logged."""
    frames = {name: wire.encode_channel(name, channel) for name, channel in reply.items()}
    entries = [
        Entry(
            run=request.run,
            round=request.round,
            step=request.step,
            channel=name,
            description=specs[name].description,
            shapes={key: list(tensor.shape) for key, tensor in reply[name].items()},
            bytes=len(frame),
            sha256=hashlib.sha256(frame).hexdigest(),
            protection="public" if specs[name].public else protections.get(name, "none"),
            simulated=simulated,
        )
        for name, frame in frames.items()
    ]
    EgressLog(policy.state).append(entries)
    return b"".join(frames.values())


def _permitted(context: SiteContext, reply: Payload, private: Collection[str]) -> Payload:
    """Return the reply without optional channels that may not leave; refuse for any other."""
    policy, specs = context.site.policy, context.config.channels()
    only_dp = policy.privacy.require_dp or context.config.providers(Trait.NOISES_STATISTICS)
    permitted = {}
    for name, channel in reply.items():
        spec = specs.get(name)
        if spec is None or spec.step not in (context.request.step, ANY_STEP):
            raise Refusal(f"The channel '{name}' is not declared for this step.")
        if policy.permits(spec) and (spec.public or name in private or not only_dp):
            permitted[name] = channel
        elif not spec.optional:
            raise Refusal(f"The channel '{name}' may not leave this site unprotected.")
    return permitted


def _check_whole_run(context: SiteContext) -> None:
    """Refuse at the start a run that the budget would stop halfway."""
    admitted = context.work_dir / "admitted"
    if not admitted.exists():
        if planned := context.config.planned_releases():
            context.ledger.check(planned)
        admitted.touch()


def _retry_key(context: SiteContext) -> str:
    """Return what makes two requests the same question, however the answer is delivered."""
    question = context.request.model_dump(exclude={"config", "delivery"})
    return json.dumps([question, context.stamps], sort_keys=True)
