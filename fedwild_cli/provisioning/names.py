"""Site and host names. They end up in paths, commands and certificates, so few characters pass."""

import ipaddress
import re

from fedwild.errors import InputError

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
