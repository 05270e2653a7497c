"""The server's list of who may connect. It holds nothing secret."""

import ipaddress
import json
import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from fedwild.config.validation import validate
from fedwild.errors import InputError
from fedwild.options import Options
from fedwild_cli.provisioning.keys import PublicKeys

SITE_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$"
HOST_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
LONGEST_HOST = 253


def checked_site(name: str) -> str:
    """Return the name, or raise InputError."""
    if not re.fullmatch(SITE_PATTERN, name):
        raise InputError(
            f"{name!r} cannot be a site's name. Use up to 63 of A-Z, a-z, 0-9, '.', '_' and '-', "
            "starting with a letter or digit."
        )
    return name


def checked_host(host: str) -> str:
    """Return a DNS name or IP address in its usual spelling, or raise InputError."""
    if address := ip_address(host):
        return str(address)
    labels = host.lower().split(".")
    well_formed = host.isascii() and all(HOST_LABEL.fullmatch(label) for label in labels)
    if not well_formed or len(host) > LONGEST_HOST or labels[-1].isdigit():
        raise InputError(
            f"--host {host!r} is not a DNS name or IP address. Give one such as fl.example.org, "
            "without a scheme or port. The port goes in --port."
        )
    return host.lower()


def ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """Return the address that a host spells, if it spells one."""
    try:
        # An IPv6 zone, after '%', may hold any text.
        return None if "%" in host else ipaddress.ip_address(host)
    except ValueError:
        return None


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
