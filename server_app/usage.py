"""Measures the time, traffic and memory that a round or a run takes."""

import time
from collections.abc import Sequence
from typing import Any

from fedwild.usage import peak_memory_mb
from server_app.registry import SiteRegistry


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
