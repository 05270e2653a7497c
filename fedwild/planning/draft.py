"""What every planner works with: the sites' statistics, and a draft with its reasons."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fedwild.config.schema import Config, Trait
from fedwild.data.volumes.statistics import VolumeStatistics
from fedwild.documents import Choice, leaves
from fedwild.levels import FULL_LEVEL
from fedwild.planning.compose import compose_planned
from fedwild.planning.overrides import names_in, parse_overrides

THUMBNAIL = 48
"""Up to this side, an encoder of photographs may lose to a small network, as it does on digits."""
PATCH = 14
"""DINOv2's."""
YOURS = "You set it."


class SiteStatistics(NamedTuple):
    """What a training site says of its images and its device."""

    images: int
    side: int | None
    """The median of the images' longer sides. None if the site does not say."""
    level: int = FULL_LEVEL
    has_gpu: bool = False
    gigaflops: float | None = None
    scans: VolumeStatistics | None = None
    trained_on: int = 0
    object_size: float | None = None
    """Of the objects that need the finest input, as a share of the image's side."""
    mask_values: tuple[tuple[str, int], ...] = ()
    """Each class with its value in the site's masks."""


@dataclass(frozen=True)
class Plan:
    """A config, and any simpler one that is fitted first and that it must beat to be kept."""

    config: Config
    choices: dict[str, Choice] = field(default_factory=dict)
    first: Config | None = None


class Draft:
    """A recipe with planned settings and their reasons, under the user's overrides."""

    def __init__(self, asked: Config, recipe: str) -> None:
        self._asked, self._recipe = asked, recipe
        self._settings: dict[str, Any] = {"methods": [], "without": []}
        self.reasons: dict[str, str] = {}

    def set(self, key: str, value: Any, reason: str | None = None) -> None:
        self._settings[key] = self._settings[key] + value if isinstance(value, list) else value
        self.reasons |= {key: reason} if reason else {}

    def value(self, key: str) -> Any:
        """Return a planned setting, or the user's in its place. The draft need not be sound yet."""
        return (self._settings | given_by(self._asked))[key]

    def solve_detector(self) -> None:
        """Flag images by FOOGD's solved score model, which suits a pretrained encoder."""
        self.set("methods", ["foogd"])
        self.set("without", ["mahalanobis"])
        for key, value in {"schedule": "solved", "sag_weight": 0, "fourier_probability": 0}.items():
            self.set(f"foogd.{key}", value)

    def config(self) -> Config:
        """Return the config. A method that the user took out takes its planned options along."""
        removed = names_in("without", self._asked.plan_around or ())
        settings = {k: v for k, v in self._settings.items() if k.partition(".")[0] not in removed}
        return compose_planned(self._asked, self._recipe, settings)

    def choices(self, prefix: str = "") -> dict[str, Choice]:
        values, given = dict(leaves(self.config().to_document())), given_by(self._asked)
        values["model"] = values["model.name"]
        return {
            prefix + key: Choice(
                value=values[key], reason=YOURS if key in given and key != "methods" else reason
            )
            for key, reason in self.reasons.items()
            if key in values
        }

    def plan(self, shared: dict[str, Choice], first: "Draft | None" = None) -> Plan:
        own = first.choices() | self.choices("then.") if first else self.choices()
        return Plan(self.config(), own | shared, first.config() if first else None)


def effort_for(asked: Config, sites: Sequence[SiteStatistics]) -> tuple[str, str]:
    """Return how long the run may take, and why."""
    if asked.effort != "auto":
        return asked.effort, YOURS
    if has_weak_site(sites):
        return "standard", "Some site's device is weak."
    if all(site.has_gpu for site in sites):
        return "thorough", "Every site has a GPU."
    return "standard", "Some site has no GPU."


def about_simulation(asked: Config) -> dict[str, Choice]:
    """Return the choices that only a simulation has."""
    if asked.data.path is None:
        return {}
    task = {"task": Choice(value=asked.task, reason="The data's labels show it, or you set it.")}
    count, levels = float(asked.data.sites_per_domain), asked.sites.levels
    is_secure = bool(asked.providers(Trait.MASKS_SUMS)) and count > 1
    secure = "Secure sums need three sites, and there are fewer domains."
    usual = secure if is_secure else "Each domain is one site."
    is_usual = count == 1 + is_secure
    return (task if asked.task != "classification" else {}) | {
        "data.sites_per_domain": Choice(
            value=int(count) if count.is_integer() else count, reason=usual if is_usual else YOURS
        ),
        "sites.levels": Choice(
            value=levels, reason="No site is pruned." if levels == [FULL_LEVEL] else YOURS
        ),
    }


def median_side(sites: Sequence[SiteStatistics]) -> int | None:
    """Return the side at the median image's site."""
    known = sorted((site.side, site.images) for site in sites if site.side)
    below, half = 0, sum(images for _, images in known) / 2
    for side, images in known:
        if (below := below + images) >= half:
            return side
    return None


def mask_classes(sites: Sequence[SiteStatistics]) -> tuple[dict[int, str], str]:
    """Return the class of each value in predicted masks, and why. The largest site decides."""
    names: dict[int, str] = {}
    pairs = [pair for site in sorted(sites, key=lambda e: -e.images) for pair in site.mask_values]
    for name, value in pairs:
        if name not in names.values():
            names.setdefault(value, name)
    whose = "sites'" if all(names.get(value) == name for name, value in pairs) else "largest site's"
    return dict(sorted(names.items())), f"Predicted masks then have the values of the {whose} own."


def has_weak_site(sites: Sequence[SiteStatistics]) -> bool:
    """Say whether some device cannot run a full model."""
    return any(site.level != FULL_LEVEL for site in sites)


def wants_pruning(asked: Config) -> bool:
    """Say whether the user's own settings name DapperFL."""
    added = names_in("methods", asked.plan_around or ())
    return "dapperfl" in (*added, *(key.partition(".")[0] for key in given_by(asked)))


def given_by(asked: Config) -> dict[str, Any]:
    """Return the settings that the user made, which a plan must keep."""
    return parse_overrides(asked.plan_around or ())
