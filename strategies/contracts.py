"""What the server side of a method may do, and what it is given to do it with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

from fedwild.config.schema import Config
from fedwild.documents import Notes
from fedwild.messages.protocol import Participant
from fedwild.messages.updates import UpdateSum
from fedwild.messages.wire import Channel, Payload
from fedwild.model_spec import ModelSpec
from fedwild.training.task import Task


@dataclass(frozen=True)
class Query:
    """One step that the server asks of some sites."""

    step: str
    expect: Payload = field(default_factory=dict)
    """A template of each channel wanted back."""
    send: Callable[[Participant], Payload] = lambda site: {}
    arguments: Mapping[str, int | float | str] = field(default_factory=dict)
    delivery: Callable[[Participant], dict[str, Any]] = lambda site: {}
    turn: int = 0

    @staticmethod
    def to_all(payload: Payload) -> Callable[[Participant], Payload]:
        """Return a `send` that gives every site the same payload."""
        return lambda site: payload


Ask = tuple[Query, Sequence[Participant] | None]
"""A query, and the sites that it is for. None: any site."""


@dataclass(frozen=True)
class Total:
    """The sum of some sites' replies."""

    sums: Payload
    sites: list[Participant]


@dataclass
class RoundResult:
    """What a training round's accepted replies add up to."""

    updates: UpdateSum
    shares: dict[str, float] = field(default_factory=dict)
    """The weight that each contributor's update was added with."""
    sums: Payload = field(default_factory=dict)
    reports: dict[str, Payload] = field(default_factory=dict)


@dataclass
class Release:
    """The finished model, as stages complete it."""

    weights: Channel
    guard: Payload = field(default_factory=dict)
    findings: Notes = field(default_factory=dict)
    others: dict[str, Channel] = field(default_factory=dict)
    """Further models, by name, which are sent to the sites and stored with the run."""
    left_out: dict[str, Payload] = field(default_factory=dict)
    """For each site, what lets it score all its images with weights that never saw them."""
    joining: dict[str, Channel] = field(default_factory=dict)
    """For each site, what it needs to compare the model with a head of its own."""
    joined: dict[str, Channel] = field(default_factory=dict)
    """For each site that has already made such a comparison, what it found."""

    def to_calibrate(self, site: Participant) -> Payload:
        """Return the weights whose answers at a site stand for those on new images."""
        return self.left_out.get(site.name, {"weights": self.weights})

    def calibrators(self, sites: Sequence[Participant]) -> list[Participant]:
        """Return those of the sites that have images which their `to_calibrate` has not seen."""
        return [site for site in sites if site.name in self.left_out or not self.left_out]


class ClassLists(Protocol):
    """The run's classes, and those of them that its parent run had learnt."""

    classes: list[str]
    inherited: list[str]


class Federation(Protocol):
    """The run's sites, as a stage can ask them things between training rounds."""

    config: Config

    @property
    def round(self) -> int: ...

    @property
    def model_spec(self) -> ModelSpec: ...

    @property
    def task(self) -> Task[Any]: ...

    @property
    def is_simulated(self) -> bool: ...

    @property
    def registry(self) -> ClassLists: ...

    def members(self) -> Sequence[Participant]:
        """Return the training sites that have joined, present or not, in order of name."""

    def everyone(self) -> Sequence[Participant]:
        """Return the sites that have joined, held-out ones too."""

    def full_model_members(self) -> Sequence[Participant]:
        """Return the training sites that may be sent the full model."""

    def stand_down(self, site: Participant) -> None:
        """Have a site only score the finished model, as a held-out one does."""

    def each(self, query: Query, sites: Sequence[Participant]) -> dict[str, Payload]:
        """Return the screened reply of each site that gives one."""

    def total(self, query: Query, sites: Sequence[Participant]) -> Total:
        """Return the sum of the screened replies of at least a quorum of the sites."""

    def total_by(
        self, query: Query, sites: Sequence[Participant], group_of: Mapping[str, str]
    ) -> dict[str, Payload]:
        """Return such a sum for each group of sites, in the open."""

    def warn(self, text: str) -> None:
        """Tell the user something, now and in the summary."""


class Stage:
    """The server side of a method. Every hook is optional.

    All that a stage remembers is in `state`, which is checkpointed after each round. It is
    changed in place, and a method's stages share it. Each member of an ensemble has stages of its
    own, and `release` is called on yet others, which stand for the whole.
    """

    describes_sites: ClassVar[bool] = False
    """Its state is about the sites and not about a model, so an ensemble's members share it."""

    def __init__(self) -> None:
        self.state: Payload = {}

    @property
    def name(self) -> str:
        """What checkpoints call the stage: its method's name, which is stable across releases."""
        return type(self).__module__.rpartition(".")[2]

    def meet(self, federation: Federation) -> None:
        """Act before the first round that some site takes part in, and on resuming."""

    def first_asks(self, federation: Federation) -> list[Ask]:
        """Return what `meet` or `prepare` will ask, so that it can go with an earlier request."""
        return []

    def before_round(self, federation: Federation) -> None:
        """Act once the round's newcomers have joined."""

    def prepare(self, federation: Federation, weights: Channel) -> Channel:
        """Return the weights that the round begins with."""
        return weights

    def broadcast(self, site: Participant) -> Payload:
        """Return channels to send to a site with the weights."""
        return {}

    def reports(self) -> Payload:
        """Return templates of the reply's channels that the stage needs from each site."""
        return {}

    def sums(self) -> Payload:
        """Return templates of the reply's channels of which the stage needs only the total."""
        return {}

    def observe(self, sites: Sequence[Participant], result: RoundResult) -> Notes:
        """Learn from a round that has reached its quorum."""
        return {}

    def revise(self, weights: Channel) -> Channel:
        """Return the round's new global weights, or others in their place."""
        return weights

    def after_round(self, federation: Federation, weights: Channel) -> None:
        """Act on a new global model that will be trained further."""

    def has_stalled(self) -> bool:
        """Say whether further rounds would be wasted."""
        return False

    def finish(self, federation: Federation, weights: Channel) -> Channel:
        """Return the final weights of a model whose training has ended."""
        return weights

    def release(self, federation: Federation, release: Release) -> None:
        """Add to the finished model."""

    def release_asks(self, federation: Federation, release: Release) -> list[Ask]:
        """Return what `release` will ask whatever the stages before it find."""
        return []
