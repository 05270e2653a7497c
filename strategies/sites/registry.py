"""Who has joined a run, and what each site and the server have used."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fedwild.config.schema import Config, Trait
from fedwild.levels import FULL_LEVEL
from fedwild.machine import peak_memory_mb
from fedwild.messages.protocol import Participant, Profile

TRAINING_SHARE_OF_DEADLINE = 0.5
"""The rest is for start-up, transfer, augmentation and measuring."""


@dataclass
class SiteRecord(Participant):
    """A site, with what it has done so far."""

    held_out: bool = False
    rounds_joined: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    weight: float = 0.0
    """Its share in the last round that it contributed to."""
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
