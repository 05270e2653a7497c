"""Creates a deployment, or adds and revokes sites. Everything is checked before any write."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from fedwild.errors import FedWildError, InputError, suggest
from fedwild_cli.provisioning.certificates import issue_server_certificate, needs_certificate
from fedwild_cli.provisioning.keys import NODE_KEY, SUM_KEY, SiteKeys
from fedwild_cli.provisioning.kits import DeploymentFolder, hand_to_container_user
from fedwild_cli.provisioning.names import checked_host, checked_site
from fedwild_cli.provisioning.registry import FLEET_PORT, Registry, load_registry
from fedwild_cli.provisioning.services import CONTROL_PORT


@dataclass(frozen=True)
class Request:
    """What the operator asks for."""

    host: str | None = None
    port: int | None = None
    sites: Sequence[str] = ()
    key_files: Mapping[str, Path] = field(default_factory=dict)
    revoke: Sequence[str] = ()


def apply(request: Request, out: Path) -> list[str]:
    """Change the deployment in a folder, and return what the operator should know."""
    folder = DeploymentFolder(out)
    try:
        is_new = not folder.registry_file.exists()
        before = _first_registry(request, out) if is_new else _same_server(request, folder)
        newcomers = _newcomers(request, before, folder)
        after = _changed(before, newcomers, request.revoke)
        created = [folder.authority, folder.server, folder.sites] if is_new else []
        with _removed_on_failure([*created, *(folder.sites / name for name in newcomers)]):
            notes = list(_write_server(folder, after, is_new))
            notes += _write_newcomers(folder, before, after, newcomers)
            folder.record(after)
        folder.write_overview(after)
        return [*notes, *_follow_up(folder, before, after)]
    except OSError as error:
        raise FedWildError(
            f"Cannot write the deployment to {out}: {error.strerror}. Mend that, and try again."
        ) from None


def _first_registry(request: Request, out: Path) -> Registry:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is neither empty nor a deployment. Give --out a new folder.")
    if request.host is None or not (request.sites or request.key_files):
        raise InputError(f"{out} holds no deployment. To make one, give --sites and --host.")
    if request.port == CONTROL_PORT:
        raise InputError(f"The server uses port {CONTROL_PORT} for itself. Give another --port.")
    return Registry(host=checked_host(request.host), port=request.port or FLEET_PORT)


def _same_server(request: Request, folder: DeploymentFolder) -> Registry:
    registry = load_registry(folder.registry_file)
    host = registry.host if request.host is None else checked_host(request.host)
    if (host, request.port or registry.port) != (registry.host, registry.port):
        raise InputError(
            f"The server of {folder.path} is {registry.address}, which every kit names. Leave out "
            "--host and --port, or provision a new deployment."
        )
    return registry


def _newcomers(request: Request, before: Registry, folder: DeploymentFolder) -> dict[str, SiteKeys]:
    names = [*request.sites, *(name for name in request.key_files if name not in request.sites)]
    taken = {name.lower() for name in before.sites}
    newcomers = {}
    for name in map(checked_site, dict.fromkeys(names)):
        if name in before.sites and name not in request.key_files:
            continue
        if name.lower() in taken:
            raise InputError(
                f"There is already a site '{name}', give or take capitals. Choose another name. "
                "To replace a site's keys, revoke it first."
            )
        if (folder.sites / name).exists():
            raise InputError(
                f"{folder.sites / name} holds an earlier kit, and perhaps its privacy ledger. "
                "Move it away first."
            )
        taken.add(name.lower())
        file = request.key_files.get(name)
        newcomers[name] = SiteKeys.brought(file) if file else SiteKeys.generate()
    return newcomers


def _changed(
    before: Registry, newcomers: Mapping[str, SiteKeys], revoke: Sequence[str]
) -> Registry:
    sites, revoked = dict(before.sites), list(before.revoked)
    for name in dict.fromkeys(revoke):
        if name not in sites:
            raise InputError(f"There is no site '{name}' to revoke. {suggest(name, sites)}")
        revoked.append(sites.pop(name))
    for name, keys in newcomers.items():
        if any(map(keys.public.overlaps, [*sites.values(), *revoked])):
            raise InputError(
                f"A key of '{name}' is in use or revoked. Have the site make new ones."
            )
        sites[name] = keys.public
    return before.model_copy(update={"sites": sites, "revoked": revoked})


@contextmanager
def _removed_on_failure(new_folders: Sequence[Path]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        for path in new_folders:
            shutil.rmtree(path, ignore_errors=True)
        raise


def _write_server(folder: DeploymentFolder, registry: Registry, is_new: bool) -> Iterator[str]:
    if is_new:
        folder.create_server(registry.port)
        yield f"{folder.authority}: the CA. Give it to nobody."
    if needs_certificate(folder.server):
        expiry = issue_server_certificate(folder.authority, folder.server, registry.host)
        what = "the server's kit, with a" if is_new else "restart the server, for its new"
        yield f"{folder.server}: {what} certificate that expires on {expiry:%Y-%m-%d}."
    if is_new:
        hand_to_container_user(folder.server)


def _write_newcomers(
    folder: DeploymentFolder, before: Registry, after: Registry, newcomers: Mapping[str, SiteKeys]
) -> Iterator[str]:
    first = len(before.sites) + len(before.revoked) + 1
    for number, (name, keys) in enumerate(newcomers.items(), start=first):
        folder.create_site(name, keys, after, number)
        own = " and ".join(file for file in (NODE_KEY, SUM_KEY) if file not in keys.secrets)
        remark = f"The site adds its own {own}." if own else "It holds private keys."
        yield f"{folder.sites / name}: the kit for {name} alone. {remark}"


def _follow_up(folder: DeploymentFolder, before: Registry, after: Registry) -> Iterator[str]:
    earlier = [name for name in before.sites if name in after.sites]
    elsewhere = [name for name in earlier if not folder.update_peers(name, after)]
    if before == after:
        yield "The sites are unchanged."
    if before == after or not (before.sites or before.revoked):
        return
    for name in sorted(before.sites.keys() - after.sites.keys()):
        yield f"Revoked {name}. Its folder is kept, since it may hold its records."
    yield f"If the server runs elsewhere, copy {folder.registry_file} into its kit there."
    yield f"For secure sums, each site needs the peers in {folder.peers_file} in its policy."
    if elsewhere:
        yield f"No policy could be updated here for: {', '.join(elsewhere)}."
