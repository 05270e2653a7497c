"""Who has joined a run, and an attempt to get something from them, which keeps their records."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from flwr.app import Message, RecordDict
from pydantic import TypeAdapter, ValidationError

from fedwild.config.schema import Config, Trait
from fedwild.data.classes import class_key, merge_classes
from fedwild.levels import FULL_LEVEL, PRUNING_RATIOS
from fedwild.machine import peak_memory_mb
from fedwild.messages.channels import ChannelSpec
from fedwild.messages.protocol import Name, Participant, Profile
from fedwild.messages.wire import (
    BadPayload,
    Payload,
    from_records,
    scalars,
    screen_channel,
    screen_reply,
    to_records,
    unpack_json,
)
from strategies.contracts import Query
from strategies.sites.link import Failure, Messenger, message_type, read_reply
from strategies.sites.presence import Presence

TRAINING_SHARE_OF_DEADLINE = 0.5
"""The rest is for start-up, transfer, augmentation and measuring."""


@dataclass
class SiteRecord(Participant):
    """A site, with what it has done so far."""

    held_out: bool = False
    rounds_joined: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    epsilon: float = 0.0
    delta: float | None = None
    """That at which its ledger states the epsilon. None until it has said."""
    cpu_seconds: float = 0.0
    """What its training has taken so far, by its own account. 0 if it does not say."""
    peak_memory_mb: float = 0.0
    device: dict[str, float | None] = field(default_factory=dict)

    def fit_to(self, profile: Profile, config: Config) -> None:
        """Take the widest level that suits both the site's budget and the round's deadline."""
        self.level = profile.level
        for level in sorted(level for level in profile.speeds if level >= profile.level):
            self.level, self.seconds = level, self._training_seconds(profile, config, level)
            if self.seconds <= TRAINING_SHARE_OF_DEADLINE * config.round.deadline:
                break
        if profile.speeds:
            self.device = {
                "memory_mb": profile.memory_mb,
                "cores": profile.cores,
                "images_per_second": profile.speeds.get(self.level),
            }

    def _training_seconds(self, profile: Profile, config: Config, level: int) -> float:
        # A site that prunes for itself spends its first epoch on the full model.
        first = level if config.providers(Trait.WITHHOLDS_FULL_MODEL) else FULL_LEVEL
        first_speed = profile.speeds.get(first, profile.speeds[level])
        return self.count * (1 / first_speed + (config.train.epochs - 1) / profile.speeds[level])


@dataclass
class SiteRegistry:
    """The members, and the one class list."""

    members: dict[str, SiteRecord] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    inherited: list[str] = field(default_factory=list)
    """The classes that the run's parent had learnt."""

    def everyone(self) -> list[SiteRecord]:
        """Return all members in order of name, which is the order of every sum."""
        return [self.members[name] for name in sorted(self.members)]

    def training(self) -> list[SiteRecord]:
        """Return the members that are not held out."""
        return [member for member in self.everyone() if not member.held_out]


class Meter:
    """Starts when it is made."""

    def __init__(self, registry: SiteRegistry, earlier: Sequence[dict[str, Any]] = ()) -> None:
        """To measure a resumed run whole, give the lines of its finished rounds as `earlier`."""
        self._registry = registry
        used = [line.get("usage", {}) for line in earlier]
        self._earlier_peak = max((each.get("peak_memory_mb", 0) for each in used), default=0)
        self._start = {
            name: now - sum(each.get(name, 0) for each in used) for name, now in _clocks().items()
        }
        # The registry is checkpointed, so its counts hold the earlier rounds already.
        self._start |= {name: 0 if earlier else now for name, now in self._counts().items()}

    def read(self) -> dict[str, float | None]:
        """Return what has been used so far. The sites' figures are None if none gave any."""
        now = _clocks() | self._counts()
        usage = {name: round(now[name] - self._start[name], 3) for name in now}
        at_sites = max((site.peak_memory_mb for site in self._registry.everyone()), default=0)
        return {
            **usage,
            "site_cpu_seconds": usage["site_cpu_seconds"] if at_sites else None,
            "peak_memory_mb": max(peak_memory_mb(), self._earlier_peak),
            "site_peak_memory_mb": at_sites or None,
        }

    def _counts(self) -> dict[str, float]:
        sites = self._registry.everyone()
        return {
            "site_cpu_seconds": sum(site.cpu_seconds for site in sites),
            "bytes_up": sum(site.bytes_up for site in sites),
            "bytes_down": sum(site.bytes_down for site in sites),
        }


def _clocks() -> dict[str, float]:
    return {"seconds": time.monotonic(), "cpu_seconds": time.process_time()}


BUDGET, USAGE = scalars(epsilon=0, delta=0), scalars(cpu_seconds=0, peak_memory_mb=0)
LARGEST_USAGE = 1e9
"""No true figure is larger, and a sum of false ones must not overflow."""


class SiteExchange:
    """Asks sites, and hands their replies on one at a time in the sites' order."""

    def __init__(
        self,
        messenger: Messenger,
        presence: Presence,
        members: Mapping[str, SiteRecord],
        specs: Mapping[str, ChannelSpec],
        needed: int,
    ) -> None:
        self.specs = specs
        self.needed = needed
        self.invited: dict[str, None] = {}
        """The names of the sites that were asked, in order."""
        self.failures: dict[str, Failure] = {}
        self._messenger, self._presence, self._members = messenger, presence, members
        self._lifetime, self._step = messenger.lifetime, ""

    def ask(
        self, query: Query, sites: Sequence[Participant]
    ) -> Iterator[tuple[Participant, Payload]]:
        """Yield the reply of each site that gives one in time."""
        return self.read(self.send_and_receive(self.messages(query, sites)))

    def messages(self, query: Query, sites: Sequence[Participant]) -> Iterator[Message]:
        """Yield a message for each site within reach, only when it is about to be sent."""
        self._step = query.step
        for site in sites:
            if (node := self._presence.node_of(site.name)) is None:
                reason = self._presence.absent.get(site.name, "it is not connected")
                self.failures[site.name] = Failure(reason, may_pass=True)
            else:
                content = to_records(self._messenger.encode(query, site))
                # A simulated node plays many sites, so each message says whose it is.
                yield Message(content, node, message_type(query.step), group_id=site.name)

    def send_and_receive(self, messages: Iterable[Message]) -> Iterator[Message]:
        """As a Grid's, but replies come one at a time and in order, so memory stays flat."""
        link, window, unsent = self._messenger.link, 1, iter(messages)
        pending: deque[tuple[Message, str, float]] = deque()
        while True:
            while len(pending) < window and (message := next(unsent, None)):
                window = link.window(len(from_records(message.content)))
                ticket = self._send(message)
                pending.append((message, ticket, time.monotonic() + (self._lifetime or math.inf)))
            if not pending:
                return
            message, ticket, until = pending.popleft()
            if (outcome := link.collect(ticket, until)) is None:
                link.abandon(ticket)
                outcome = Failure(f"it missed the deadline of {self._lifetime:g} s", may_pass=True)
            if isinstance(outcome, Failure):
                self._fail(message.metadata.group_id, outcome)
            else:
                yield Message(to_records(outcome), reply_to=message)

    def read(self, replies: Iterable[Message]) -> Iterator[tuple[Participant, Payload]]:
        """Yield each reply that is no refusal, and note what it says of the site's budget."""
        for message in replies:
            site, body = self._members[message.metadata.group_id], from_records(message.content)
            site.bytes_up += len(body)
            if isinstance(reply := read_reply(body), Failure):
                self._fail(site.name, reply)
                continue
            self._note_budget(site, reply)
            self._note_usage(site, reply)
            if self._step == "train":
                self._presence.note_training(site.name)
            yield site, reply

    def reachable(self, sites: Sequence[Participant]) -> list[Participant]:
        """Return those of the sites that a request can be sent to now."""
        return [site for site in sites if self._presence.node_of(site.name) is not None]

    def reject(self, site: Participant, reason: str) -> None:
        """Record that a site's reply could not be used."""
        self.failures[site.name] = Failure(f"rejected: {reason}")

    def reasons(self) -> dict[str, str]:
        """Return why each site that did not contribute did not."""
        return {name: failure.reason for name, failure in self.failures.items()}

    def _send(self, message: Message) -> str:
        """Return the ticket for the reply."""
        site, body = self._members[message.metadata.group_id], from_records(message.content)
        site.bytes_down += len(body)
        self.invited[site.name] = None
        message.content = RecordDict()  # Only its address is needed until the reply comes.
        work = max(1, site.count) * (1 - PRUNING_RATIOS[site.level] / 2)
        node = message.metadata.dst_node_id
        return self._messenger.link.send(node, self._step, body, self._lifetime, work)

    def _fail(self, site: str, failure: Failure) -> None:
        self.failures[site] = failure
        if failure.may_pass:
            self._presence.lose(site, failure.reason)

    def _note_budget(self, site: Participant, reply: Payload) -> None:
        if not (budget := reply.pop("budget", None)):
            return
        try:
            screen_channel("budget", budget, BUDGET)
        except BadPayload:
            return
        member, epsilon, delta = self._members[site.name], budget["epsilon"], budget["delta"]
        if epsilon >= 0 and 0 < delta < 1:
            member.epsilon, member.delta = float(epsilon), float(delta)

    def _note_usage(self, site: Participant, reply: Payload) -> None:
        usage, member = reply.pop("usage", {}), self._members[site.name]
        try:
            screen_channel("usage", usage, USAGE)
        except BadPayload:
            return
        seconds, memory = float(usage["cpu_seconds"]), float(usage["peak_memory_mb"])
        if 0 <= seconds <= LARGEST_USAGE and 0 <= memory <= LARGEST_USAGE:
            member.cpu_seconds += seconds
            member.peak_memory_mb = max(member.peak_memory_mb, memory)


def list_reasons(reasons: Mapping[str, str]) -> list[str]:
    """Return a line for each distinct reason, with the sites that it applies to."""
    sites = defaultdict(list)
    for name, reason in sorted(reasons.items()):
        sites[reason].append(name)
    return [
        f"{', '.join(names[:8])}{f' and {len(names) - 8} more' if len(names) > 8 else ''}: {reason}"
        for reason, names in sites.items()
    ]


MOST_IMAGES = 1e9
CLASS_NAMES = TypeAdapter(list[Name])


def enrol(
    arrivals: Sequence[tuple[Profile, int]],
    registry: SiteRegistry,
    config: Config,
    open_exchange: Callable[[Mapping[str, SiteRecord]], SiteExchange],
    warn: Callable[[str], None],
) -> SiteExchange:
    """Add newcomers to the registry, refit those that are back, and return the exchange's record.

    The first sites to join settle the class list, unless the config has.
    """
    newcomers = {
        profile.name: SiteRecord(profile.name, 0, profile.domain, held_out=profile.held_out)
        for profile, _ in arrivals
        if profile.name not in registry.members
    }
    exchange = open_exchange(newcomers)
    class_names, has_classes = {}, config.task_options.has_classes()
    withholding: list[str] = []
    trainers = [newcomers[name] for name in sorted(newcomers) if not newcomers[name].held_out]
    for site, reply in exchange.ask(Query("enrol"), trainers):
        try:
            site.count = _count(reply, config)
            class_names[site.name] = registry.classes or (
                _class_names(reply) if has_classes else []
            )
        except BadPayload as fault:
            exchange.reject(site, str(fault))
        else:
            withholding += [site.name] * _withholds_classes(reply)
    registry.members |= {
        name: each for name, each in newcomers.items() if name not in exchange.failures
    }
    if class_names and not registry.classes:
        registry.classes[:] = _with_inherited(merge_classes(class_names), registry.inherited)
    if withholding:
        warn(
            f"{', '.join(withholding)} kept back the names of classes with too few images. Such a "
            "class is learnt only if another site names it, or the run does: classes=[a,b]."
        )
    for profile, size in arrivals:
        if member := registry.members.get(profile.name):
            member.bytes_up += size
            member.fit_to(profile, config)
    return exchange


def _with_inherited(found: list[str], inherited: list[str]) -> list[str]:
    """A parent's classes keep their spelling and their places."""
    known = set(map(class_key, inherited))
    return [*inherited, *(name for name in found if class_key(name) not in known)]


def _count(reply: Payload, config: Config) -> float:
    count = screen_reply(reply, {"count": scalars(images=0)}, config.channels())["count"]["images"]
    if config.providers(Trait.NOISES_STATISTICS):
        count = count.clamp_min(1)
    if not 1 <= count <= MOST_IMAGES:
        raise BadPayload(f"it declares {float(count):g} training images of the run's classes")
    return float(count)


def _class_names(reply: Payload) -> list[str]:
    if "classes" not in reply:
        raise BadPayload("it does not say its class names. Give them in the config: classes=[a,b]")
    try:
        return CLASS_NAMES.validate_python(unpack_json(reply["classes"]))
    except ValidationError:
        raise BadPayload("its class names are not a list of names") from None


def _withholds_classes(reply: Payload) -> bool:
    return "withheld" in (channel := reply.get("classes", {})) and bool(channel["withheld"].any())
