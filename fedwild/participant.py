"""What the server knows of a site."""

from dataclasses import dataclass

from fedwild.levels import FULL_LEVEL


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
