"""The server's list of who may connect. It holds nothing secret."""

import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from fedwild.config.validation import validate
from fedwild.errors import InputError
from fedwild.options import Options
from fedwild_cli.provisioning.keys import PublicKeys
from fedwild_cli.provisioning.names import SITE_PATTERN, checked_host

REGISTRY = "sites.json"
FLEET_PORT = 9092


class Registry(Options):
    """The contents of `sites.json`."""

    format: Literal[1] = 1
    host: Annotated[str, AfterValidator(checked_host)]
    port: int = Field(default=FLEET_PORT, ge=1, le=65535)
    sites: dict[Annotated[str, Field(pattern=SITE_PATTERN)], PublicKeys] = {}
    revoked: list[PublicKeys] = []
    invited: list[Annotated[str, Field(pattern=SITE_PATTERN)]] = []
    """The sites that have a kit, and have not yet sent their public keys."""

    @property
    def address(self) -> str:
        """Where sites connect."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def peers(self) -> dict[str, str]:
        """Return every site's public key for secure sums."""
        return {name: keys.secure_sum for name, keys in sorted(self.sites.items())}


def load_registry(path: Path) -> Registry:
    """Read the file, or raise InputError."""
    try:
        return validate(Registry, json.loads(path.read_bytes()))
    except (OSError, ValueError, InputError) as error:
        raise InputError(
            f"Cannot use the list of sites in {path}: {str(error).rstrip('.')}. Restore the one "
            "that `fedwild provision` wrote."
        ) from None
