"""The JSON parts of the conversation between server and site."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt

from fedwild.levels import FULL_LEVEL, Level
from fedwild.options import Options


@dataclass
class Participant:
    """A site that takes part in a run."""

    name: str
    count: float
    """Its training images, as it declared them; possibly noised."""
    domain: str | None = None
    """The domain that it declared."""
    found_domain: str | None = None
    """The domain that the descriptors put it in."""
    level: int = FULL_LEVEL
    seconds: float | None = None
    """How long it should take to train in a round, by its measured speed."""
    weight: float = 0.0
    """Its share in the last round that it contributed to."""


PROTOCOL = 1
ENCODER_STEP = "encoder"
LEFT_OUT = "left_out"
"""Tells a site to calibrate on all but its test images. The weights never saw them, or else it is
alone, and solves heads for folds of its own at the shrinkage `own_folds_at`."""

LATE = "it missed the deadline"
ACTIVITIES = {
    "train": "training",
    ENCODER_STEP: "encoding",
    "closed_form.sum": "encoding",
    "private_head.mean": "encoding",
    "evaluate": "scoring",
    "enrol": "reading",
}


def doing(steps: Sequence[str]) -> str:
    """Return the word for a site that is answering these steps."""
    return next((word for step, word in ACTIVITIES.items() if step in steps), "computing")


Name = Annotated[str, Field(min_length=1, max_length=255, pattern=r"^[^\x00-\x1f\x7f-\x9f]+$")]


class Request(Options):
    """What the server asks of a site. Tensors travel beside it."""

    protocol: int = PROTOCOL
    run: str = Field(pattern=r"^[0-9a-f]{32}$")
    round: int = Field(ge=0)
    turn: int = Field(default=0, ge=0)
    """Counts a site's training messages within the round, where there are several."""
    step: str = Field(pattern=r"^[a-z_.]{1,64}$")
    config: dict[str, Any]
    site: Name | None = None
    """Which site a simulated node plays. A deployed node is always itself."""
    classes: list[str] = []
    level: Level = FULL_LEVEL
    count: float = Field(default=0, ge=0)
    """The number of training images that the site declared, which may be noised."""
    arguments: dict[str, int | float | str] = {}
    """What the step's answer depends on, besides the tensors."""
    delivery: dict[str, Any] = {}
    """How to send the answer, such as under which masks."""


class Profile(Options):
    """What a site says of itself. None of it depends on the site's records."""

    name: Name
    domain: Name | None = None
    held_out: bool = False
    level: Level = FULL_LEVEL
    """The widest model that the site agrees to train."""
    device: str | None = Field(default=None, pattern=r"^[a-z]{1,16}$")
    """What it computes on: `cpu` or `cuda`."""
    memory_mb: PositiveInt | None = None
    cores: PositiveInt | None = None
    speeds: dict[Level, PositiveFloat] = {}
    """Training images a second, at each level that was measured."""
