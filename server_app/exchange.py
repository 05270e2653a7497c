"""One attempt to get something from the sites, with a record of who gave it and who did not."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence

from fedwild.channels import ChannelSpec
from fedwild.participant import Participant
from fedwild.payload import BadPayload, Payload, scalars
from fedwild.screening import screen_channel
from server_app.link import Failure
from server_app.messenger import Messenger, read_reply
from server_app.presence import Presence
from server_app.registry import SiteRecord
from strategies.contracts import Query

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

    def ask(
        self, query: Query, sites: Sequence[Participant]
    ) -> Iterator[tuple[Participant, Payload]]:
        """Yield the reply of each site that gives one in time."""
        window = 1
        pending: deque[tuple[Participant, str, float]] = deque()
        unsent = deque(sites)
        while unsent or pending:
            while unsent and len(pending) < window:
                if size := self._send(query, unsent.popleft(), pending):
                    window = self._messenger.link.window(size)
            if pending:
                site, ticket, until = pending.popleft()
                if (reply := self._collect(site, ticket, until)) is not None:
                    if query.step == "train":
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

    def _send(
        self, query: Query, site: Participant, pending: deque[tuple[Participant, str, float]]
    ) -> int:
        """Return the number of bytes sent."""
        if (node := self._presence.node_of(site.name)) is None:
            reason = self._presence.absent.get(site.name, "it is not connected")
            self.failures[site.name] = Failure(reason, may_pass=True)
            return 0
        ticket, size = self._messenger.send(node, query, site)
        self._members[site.name].bytes_down += size
        self.invited[site.name] = None
        pending.append((site, ticket, time.monotonic() + (self._messenger.lifetime or math.inf)))
        return size

    def _collect(self, site: Participant, ticket: str, until: float) -> Payload | None:
        outcome = self._messenger.link.collect(ticket, until)
        if outcome is None:
            self._messenger.link.abandon(ticket)
            outcome = Failure(f"it missed the deadline of {self._messenger.lifetime:g} s", True)
        if isinstance(outcome, bytes):
            self._members[site.name].bytes_up += len(outcome)
        reply = read_reply(outcome) if isinstance(outcome, bytes) else outcome
        if isinstance(reply, Failure):
            self.failures[site.name] = reply
            if reply.may_pass:
                self._presence.lose(site.name, reply.reason)
            return None
        self._note_budget(site, reply)
        self._note_usage(site, reply)
        return reply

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
