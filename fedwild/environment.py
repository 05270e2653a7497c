"""The variables under which Flower calls nobody, and reaches this machine without a proxy."""

import os
from collections.abc import Mapping

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def flower_variables(base: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return the variables to add to an environment."""
    given = base.get("no_proxy") or base.get("NO_PROXY") or ""
    direct = ",".join(dict.fromkeys(filter(None, [*given.split(","), *LOOPBACK])))
    return {
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        **dict.fromkeys(("no_proxy", "NO_PROXY"), "*" if given == "*" else direct),
    }
