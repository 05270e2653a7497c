"""Queries that travel with an earlier request, since each exchange costs a deployment seconds."""

from collections.abc import Sequence

from fedwild.messages.protocol import Participant
from fedwild.messages.wire import stamp_of
from strategies.contracts import Ask, Query

Question = tuple[object, ...]


class AskedAhead:
    """What will soon be asked, and the replies that have come for it.

    A reply is used only for the very same question, so asking ahead changes no result.
    """

    def __init__(self) -> None:
        self.expected: Sequence[Ask] = ()
        self.replies: dict[Question, bytes] = {}

    def reply_to(self, query: Query, site: Participant) -> bytes | None:
        """Hand over the site's reply, if it has come already."""
        is_possible = any(each[:2] == (site.name, query.step) for each in self.replies)
        return self.replies.pop(_question(query, site), None) if is_possible else None

    def to_go_with(self, query: Query, site: Participant) -> dict[Question, Query]:
        """Return the further queries for a site that is about to be sent this one."""
        later = {
            _question(other, site): other
            for other, sites in self.expected
            if other.step != query.step and (sites is None or site in sites)
        }
        return {question: each for question, each in later.items() if question not in self.replies}


def _question(query: Query, site: Participant) -> Question:
    stamps = [(name, stamp_of(channel)) for name, channel in query.send(site).items()]
    return site.name, query.step, *query.arguments.items(), *stamps
