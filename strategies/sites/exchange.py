"""Who has joined a run, and an attempt to get something from them, which keeps their records."""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from flwr.app import Message, RecordDict

from fedwild.config.schema import Config, Trait
from fedwild.levels import FULL_LEVEL, PRUNING_RATIOS
from fedwild.machine import peak_memory_mb
from fedwild.messages import batching
from fedwild.messages.channels import ChannelSpec
from fedwild.messages.protocol import LATE, Participant, Profile
from fedwild.messages.wire import (
    BadPayload,
    Payload,
    from_records,
    scalars,
    screen_channel,
    to_records,
)
from strategies.contracts import Query
from strategies.sites.ahead import Question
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
    device: dict[str, float | str | None] = field(default_factory=dict)
    exchanges: int = 0
    """How many messages it has been sent, its hellos included."""

    def fit_to(self, profile: Profile, config: Config) -> None:
        """Take the widest level that suits both the site's budget and the round's deadline."""
        self.level = profile.level
        for level in sorted(level for level in profile.speeds if level >= profile.level):
            self.level, self.seconds = level, self._training_seconds(profile, config, level)
            if self.seconds <= TRAINING_SHARE_OF_DEADLINE * config.round.deadline:
                break
        self.device = {"type": profile.device} if profile.device else {}
        if profile.speeds:
            self.device |= {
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


LOOK_SECONDS, MOST_BYTES_HELD = 3.0, 2**28
"""While it waits for one site, the server takes others' replies, to show who is still at work."""
SECOND_CHANCES = 2


@dataclass
class _Pending:
    message: Message
    query: Query
    until: float
    ticket: str = ""
    further: Sequence[Question] = ()
    outcome: bytes | Failure | None = None


class SiteExchange:
    """Asks sites, and hands their replies on one at a time in the sites' order."""

    def __init__(
        self,
        messenger: Messenger,
        presence: Presence,
        members: Mapping[str, SiteRecord],
        specs: Mapping[str, ChannelSpec],
        needed: int,
        comes_back: Callable[[str, str], bool] | None = None,
    ) -> None:
        """`comes_back` waits for a site that was lost in a step, which is then asked again."""
        self.specs = specs
        self.needed = needed
        self.invited: dict[str, None] = {}
        """The names of the sites that were asked, in order."""
        self.failures: dict[str, Failure] = {}
        self._messenger, self._presence, self._members = messenger, presence, members
        self._lifetime, self._query = messenger.lifetime, Query("")
        self._comes_back, self._chances = comes_back, Counter[str]()

    def ask(
        self, query: Query, sites: Sequence[Participant]
    ) -> Iterator[tuple[Participant, Payload]]:
        """Yield the reply of each site that gives one in time."""
        return self.read(self.send_and_receive(self.messages(query, sites)))

    def messages(self, query: Query, sites: Sequence[Participant]) -> Iterator[Message]:
        """Yield a message for each site within reach, only when it is about to be sent."""
        self._query = query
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
        pending: deque[_Pending] = deque()
        while True:
            while len(pending) < window and (message := next(unsent, None)):
                window = link.window(len(from_records(message.content)))
                pending.append(self._send(message))
            if not pending:
                return
            request = pending.popleft()
            name = request.message.metadata.group_id
            if not isinstance(outcome := self._await(request, pending), Failure):
                yield Message(to_records(outcome), reply_to=request.message)
                continue
            self._fail(name, outcome)
            if outcome.may_pass and self._is_back(self._members[name], request.query):
                del self.failures[name]
                pending.extendleft(
                    map(self._send, self.messages(request.query, [self._members[name]]))
                )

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
            self._messenger.refusals.pop(site.name, None)
            if self._query.step == "train":
                self._presence.note_training(site.name)
            yield site, reply

    def reachable(self, sites: Sequence[Participant]) -> list[Participant]:
        """Return those of the sites that a request can be sent to now."""
        return [site for site in sites if self._presence.node_of(site.name) is not None]

    def reject(self, site: Participant, reason: str) -> None:
        """Record that a site's reply could not be used."""
        self._fail(site.name, Failure(f"rejected: {reason}"))

    def reasons(self) -> dict[str, str]:
        """Return why each site that did not contribute did not."""
        return {name: failure.reason for name, failure in self.failures.items()}

    def _send(self, message: Message) -> _Pending:
        site, body = self._members[message.metadata.group_id], from_records(message.content)
        messenger, query = self._messenger, self._query
        self.invited[site.name] = None
        message.content = RecordDict()  # Only its address is needed until the reply comes.
        request = _Pending(message, query, time.monotonic() + (self._lifetime or math.inf))
        if reply := messenger.ahead.reply_to(query, site):
            request.outcome = reply
            return request
        if further := messenger.ahead.to_go_with(query, site):
            body = batching.pack([body, *(messenger.encode(e, site) for e in further.values())])
        site.bytes_down, site.exchanges = site.bytes_down + len(body), site.exchanges + 1
        messenger.at_work[site.name] = [each.step for each in (query, *further.values())]
        work = max(1, site.count) * (1 - PRUNING_RATIOS[site.level] / 2)
        node, request.further = message.metadata.dst_node_id, list(further)
        request.ticket = messenger.link.send(node, query.step, body, self._lifetime, work)
        return request

    def _await(self, request: _Pending, others: Sequence[_Pending]) -> bytes | Failure:
        start = time.monotonic()
        looks = math.ceil((request.until - start) / LOOK_SECONDS) if self._lifetime else 0
        for look in range(1, looks):
            is_over = time.monotonic() >= request.until  # A stalled download makes a look long.
            if is_over or self._collect(request, start + look * LOOK_SECONDS) is not None:
                break
            held = sum(len(each.outcome) for each in others if isinstance(each.outcome, bytes))
            for each in others:
                if held < MOST_BYTES_HELD and each.outcome is None:
                    held += len(self._collect(each, time.monotonic()) or b"")
        if (outcome := self._collect(request, request.until)) is not None:
            return outcome
        self._messenger.link.abandon(request.ticket)
        return Failure(f"{LATE} of {self._lifetime:g} s", may_pass=True)

    def _collect(self, request: _Pending, until: float) -> bytes | Failure | None:
        messenger = self._messenger
        if request.outcome is not None:
            return request.outcome
        if (outcome := messenger.link.collect(request.ticket, until)) is None:
            return None
        messenger.at_work.pop(request.message.metadata.group_id, None)
        if request.further and isinstance(outcome, bytes):
            try:
                outcome, *others = batching.unpack(outcome, 1 + len(request.further))
                messenger.ahead.replies |= zip(request.further, others, strict=True)
            except BadPayload as fault:
                outcome = Failure(f"rejected: {fault}")
        request.outcome = outcome
        return outcome

    def _is_back(self, site: Participant, query: Query) -> bool:
        self._chances[site.name] += 1
        # Masked sums have their own way to go on without a site.
        if not self._comes_back or query.delivery(site):
            return False
        return self._chances[site.name] <= SECOND_CHANCES and self._comes_back(
            site.name, query.step
        )

    def _fail(self, site: str, failure: Failure) -> None:
        self.failures[site] = failure
        self._messenger.at_work.pop(site, None)
        if failure.may_pass:
            self._presence.lose(site, failure.reason)
        else:
            self._messenger.refusals[site] = failure.reason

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
