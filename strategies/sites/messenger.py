"""Words requests, and reads replies."""

from collections.abc import Mapping
from typing import Any

from fedwild.config.schema import Config
from fedwild.messages import wire
from fedwild.messages.protocol import Participant, Request
from fedwild.messages.wire import BadPayload, Channel, Payload, pack_json, unpack_json
from fedwild.text import printable
from strategies.contracts import Query
from strategies.sites.link import LONGEST_REASON, Failure, Link


class Messenger:
    """Speaks the protocol of one run over a link."""

    def __init__(self, link: Link, run: str, config: Config) -> None:
        self.link = link
        self.round = 0
        self.classes: list[str] = []
        self.lifetime = None if link.is_simulated else config.round.deadline
        """Seconds that a site has to answer. Simulated ones queue for workers, so have no limit."""
        self.config, self._run = config, run
        self._document = (
            config if link.is_simulated else config.for_deployed_sites()
        ).to_document()
        self._document.pop("trackers", None)
        self._query: Query | None = None
        self._frames: dict[str, tuple[Channel, bytes]] = {}

    def send(self, node: int, query: Query, site: Participant | None) -> tuple[str, int]:
        """Send a query to a node, and return the ticket and the number of bytes."""
        body = self.encode(query, site)
        return self.link.send(node, query.step, body, self.lifetime, work=1), len(body)

    def encode(self, query: Query, site: Participant | None) -> bytes:
        """Return a request's bytes."""
        about: dict[str, Any] = {}
        if site is not None:
            about = {"site": site.name, "level": site.level, "count": site.count}
            about["delivery"] = query.delivery(site)
        request = Request(
            run=self._run,
            round=self.round,
            turn=query.turn,
            step=query.step,
            config=self._document,
            classes=self.classes,
            arguments=dict(query.arguments),
            **about,
        )
        payload = query.send(site) if site else {}
        head = wire.encode_channel("request", pack_json(dict(request)))
        return b"".join([head, *(self._frame(query, *each) for each in payload.items())])

    def for_config(self, config: Config) -> "Messenger":
        """Return a messenger of the same run under another config."""
        other = Messenger(self.link, self._run, config)
        other.classes = self.classes
        return other

    def _frame(self, query: Query, name: str, channel: Channel) -> bytes:
        """Encode once a channel that a query gives to one site after another."""
        if query is not self._query:
            self._query, self._frames = query, {}
        if name not in self._frames or self._frames[name][0] is not channel:
            self._frames[name] = channel, wire.encode_channel(name, channel)
        return self._frames[name][1]


def read_reply(body: bytes) -> Payload | Failure:
    """Return a reply's payload, or why there is none."""
    try:
        reply = wire.decode(body)
        if "refusal" not in reply:
            return reply
        refusal = unpack_json(reply["refusal"])
        if not isinstance(refusal, Mapping):
            raise BadPayload("its refusal cannot be read")
        reason = printable(str(refusal.get("reason")))[:LONGEST_REASON]
        return Failure(f"refused: {reason}", site=printable(str(refusal.get("site") or ""))[:255])
    except BadPayload as fault:
        return Failure(f"rejected: {fault}")
