"""`fedwild provision`, and a site's own `fedwild keygen` and `fedwild peers`"""

from pathlib import Path
from typing import Annotated

import typer

from fedwild.errors import InputError
from fedwild.text import printable
from fedwild_cli.commands.options import listed


def provision(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new deployment, or one to change.")],
    sites: Annotated[list[str] | None, typer.Option(metavar="A,B,C", help="Sites to add.")] = None,
    host: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The server's name or address, as the sites reach it."),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The server's port. Default: 9092.")
    ] = None,
    key: Annotated[
        list[str] | None,
        typer.Option(metavar="SITE=FILE", help="Register the public-keys.json that a site sent."),
    ] = None,
    revoke: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Sites to bar for good.")
    ] = None,
) -> None:
    """Write a deployment: certificates, and a kit for the server and for each site."""
    from fedwild_cli.provisioning.changes import Request, apply

    request = Request(host, port, listed(sites), _key_files(key or []), listed(revoke))
    for line in apply(request, out):
        print(printable(line))


def keygen(
    kits: Annotated[list[Path], typer.Argument(help="The site's kit, or any other folder.")],
) -> None:
    """Make a site's keys on its own machine, so that the operator never sees them."""
    from fedwild_cli.provisioning.keys import write_own_keys

    for public in write_own_keys(kits):
        print(printable(f"Send {public} to the operator. The .key files stay here."))


def peers(
    file: Annotated[Path, typer.Argument(help="The peers.yaml that the operator sent.")],
    policy: Annotated[Path, typer.Option(metavar="FILE", help="The site's policy.")] = Path(
        "policy.yaml"
    ),
) -> None:
    """Pin the other sites' keys for secure sums in a site's policy."""
    from fedwild_cli.provisioning.policy_file import pin_peers

    for line in pin_peers(file, policy):
        print(printable(line))


def _key_files(pairs: list[str]) -> dict[str, Path]:
    files = {}
    for pair in pairs:
        site, _, file = pair.partition("=")
        if not file or site in files:
            raise InputError(f"--key takes SITE=FILE, once for each site, and got '{pair}'.")
        files[site] = Path(file).expanduser()
    return files
