"""Turns a request's bytes into a reply's. Failures stay at the site; only refusals leave."""

import errno
import json
import sys
import traceback
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from client_app import gate
from client_app.context import SiteContext
from client_app.methods import client_methods
from client_app.policy import Policy, load_policy
from client_app.site import NO_POLICY, NodeConfig, SimulatedSite, Site
from client_app.steps import answer_for
from fedwild import parcels, wire
from fedwild.channels import CORE_CHANNELS
from fedwild.config.assembly import require_sound
from fedwild.config.schema import Config
from fedwild.config.validation import validate
from fedwild.errors import InputError, Refusal
from fedwild.payload import pack_json, unpack_json
from fedwild.protocol import PROTOCOL, Request

UNSPECIFIC_FAILURE = "It failed. The reason is in the site's own log."
BAD_POLICY = "Its policy file cannot be used. The reason is in the site's own log."
BAD_DATA = "Its data or records cannot be used. The reason is in the site's own log."


def respond_to_all(body: bytes, node_config: NodeConfig) -> bytes:
    """Answer a message or, on a simulated node, a batch of them."""
    if _is_simulated(node_config) and body.startswith(parcels.MARK):
        return parcels.pack([respond(each, node_config) for each in parcels.unpack(body)])
    return respond(body, node_config)


def respond(body: bytes, node_config: NodeConfig) -> bytes:
    """Answer as the site in the node's `policy` or, on a simulated node, in the request."""
    simulated = _is_simulated(node_config)
    policy = request = None
    try:
        inbox = wire.decode(body)
        request = validate(Request, unpack_json(inbox.pop("request")))
        policy = None if simulated else _own_policy(node_config)
        config = _read_config(request, policy)
        site = Site(policy, config) if policy else SimulatedSite(request, config)
        policy = site.policy
        with policy.private_state():
            policy.admit(config)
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
        # Exception text may name files or patients.
        traceback.print_exc(file=sys.stderr)
        reason = f"It failed: {error!r}" if simulated else _kind_of_failure(error)
    return _refusal(reason, policy, request, simulated)


def _is_simulated(node_config: NodeConfig) -> bool:
    return "policy" not in node_config and "partition-id" in node_config


def _kind_of_failure(error: Exception) -> str:
    """Return one of a few fixed sentences, which tell the operator whom to call about what."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "Its disk is full."
    if isinstance(error, MemoryError):
        return "It ran out of memory."
    return UNSPECIFIC_FAILURE


def _own_policy(node_config: NodeConfig) -> Policy:
    if "policy" not in node_config:
        raise Refusal(NO_POLICY)
    return load_policy(Path(str(node_config["policy"])))


def _read_config(request: Request, policy: Policy | None) -> Config:
    if request.protocol != PROTOCOL:
        raise Refusal(f"It speaks protocol {PROTOCOL}, not {request.protocol}. Upgrade FedWild.")
    try:
        if policy is None:
            return _simulated_config(request.run, json.dumps(request.config))
        return _sound(Config.from_document(request.config, policy.permitted_plugins))
    except InputError as error:
        raise Refusal(f"It cannot use the run's config: {error}") from None


@lru_cache(maxsize=8)
def _simulated_config(run: str, document: str) -> Config:
    """Validate a config once in each run, between which a plug-in's file may change."""
    return _sound(Config.from_document(json.loads(document)))


def _sound(config: Config) -> Config:
    require_sound(config)
    return config


def _refusal(reason: str, policy: Policy | None, request: Request | None, simulated: bool) -> bytes:
    reply = {"refusal": pack_json({"site": policy and policy.name, "reason": reason})}
    if not simulated:
        print(f"Refused a request: {reason}", file=sys.stderr)
    if policy and request:
        # With a damaged log or a full disk, the server must still learn why the site is silent.
        with suppress(Refusal, OSError), policy.private_state():
            specs = {spec.name: spec for spec in CORE_CHANNELS}
            return gate.send(policy, request, reply, specs, {}, simulated)
    return wire.encode(reply)
