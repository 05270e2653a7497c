"""A card for each method: its options, what it sends, and what it can be combined with.

A module here defines `Card`. The method's halves, if it has them, are the modules of the same
name in `client_app.methods` and `strategies.methods`. Cards never import torch.
"""

from collections.abc import Iterator
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar

from fedwild.channels import ChannelSpec
from fedwild.discovery import load_part
from fedwild.options import Options
from fedwild.tasks.cards import Need

if TYPE_CHECKING:
    from fedwild.config.schema import Config
    from fedwild.privacy.accounting import Mechanism


class Trait(Enum):
    """Something that a method does, and that other parts must know of."""

    PRUNES = auto()
    WITHHOLDS_FULL_MODEL = auto()
    RUNS_FULL_MODEL = auto()
    WEIGHS_SITES = auto()
    FINDS_DOMAINS = auto()
    COUPLES_EXAMPLES = auto()
    REPLACES_STEP = auto()
    TRAINS_PRIVATELY = auto()
    NOISES_STATISTICS = auto()
    MASKS_SUMS = auto()
    SHARES_LATENTS = auto()
    CHANGES_PIXELS = auto()
    TRAINS_ON_WINDOWS = auto()
    REPLACES_HEAD = auto()
    OPTIMISES_AT_SERVER = auto()
    RANKS_UPDATES = auto()
    ROUTES_TARGETS = auto()
    USES_UNLABELLED = auto()
    IGNORES_LABELS = auto()
    LEARNS_NEW_CLASSES = auto()
    PERSONALISES = auto()
    ADAPTS = auto()
    TUNES_ENCODER = auto()
    ORDERS_ROUND = auto()


class MethodOptions(Options):
    """A method's options, and its declarations. The docstring's first line is its summary."""

    source: ClassVar[str] = ""
    order: ClassVar[int] = 50
    """Methods with a lower number act first."""
    min_sites: ClassVar[int] = 1
    task_needs: ClassVar[tuple[Need, ...]] = ()
    needs_whole_step: ClassVar[bool] = True
    """It has a part in a training step, beyond changing the batch's images."""
    acts_at_sites: ClassVar[bool] = True
    """Sites must know of it. Only plug-ins say no, so that no site need install them."""
    implies: ClassVar[dict[str, Any]] = {}
    """Settings that the method needs, which apply unless the recipe or the user gives others."""
    neutral: ClassVar[dict[str, Any] | None] = None
    """Options at which the weights are FedAvg's. Empty: always so. None: it has no strength."""

    @classmethod
    def summary(cls) -> str:
        """Return what the method does, in a line."""
        return (cls.__doc__ or "").split("\n")[0]

    def module_name(self) -> str:
        """Return the name of the modules that hold the method's halves."""
        return type(self).__module__.rpartition(".")[2]

    def provides(self) -> set[Trait]:
        """Return what the method does, with these options."""
        return set()

    def needs(self) -> set[Need]:
        """Return what the method needs of the task, with these options."""
        restyles = Trait.CHANGES_PIXELS in self.provides()
        return {*self.task_needs, *([Need.RESTYLING] if restyles else [])}

    def sends(self) -> tuple[ChannelSpec, ...]:
        """Return the channels that the method adds to a site's replies."""
        return ()

    def privatises(self, config: "Config") -> tuple[str, ...]:
        """Return the channels that the method makes differentially private."""
        return ()

    def planned_releases(self, config: "Config") -> list["Mechanism"]:
        """Return what the method will charge to a site's budget over the whole run."""
        return []

    def metrics_noise(self, config: "Config") -> float:
        """Return the standard deviation that the method adds to each count behind a metric."""
        return 0.0

    def trainings(self) -> int:
        """Return how many models the method has the sites train in each round."""
        return 1

    def members(self, config: "Config") -> dict[str, "Config"]:
        """Return the config of each model that is trained apart, by its weights' prefix."""
        return {}

    def restarts_optimiser(self, config: "Config", round_number: int) -> bool:
        """Say whether the objective changes so much in a round that momentum is best dropped."""
        return False

    def conflicts(self) -> dict[Trait, str]:
        """Return the traits of others that the method cannot work beside, each with the reason."""
        return {}

    def objections(self, config: "Config") -> Iterator[str]:
        """Yield, with a remedy, each reason why the method is unsound in this run."""
        yield from ()


def method_options_type(name: str) -> type[MethodOptions]:
    """Return the card of the method of that name."""
    method: type[MethodOptions] = load_part(__name__, name, "method").Card
    return method
