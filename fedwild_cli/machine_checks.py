"""Checks what a kit needs of its own machine. Nothing in the kit is changed."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from client_app.policy import Policy, load_policy
from fedwild import __version__
from fedwild.config.schema import Config, task_options_type
from fedwild.data.outline import SPLITS, outline
from fedwild.data.sites import local_site
from fedwild.encoders import hub, store
from fedwild.errors import FedWildError, InputError
from fedwild.flower_internals import fleet_is_http
from fedwild.machine import gpu_fault, has_gpu_hardware, usable_cores
from fedwild.tasks.recognition import reader_of, task_of
from fedwild.text import counted
from fedwild_cli.launch.app_folder import installed_app
from fedwild_cli.provisioning.certificates import SERVER_CERTIFICATE, needs_certificate
from fedwild_cli.provisioning.kits import SERVER_VERSION
from fedwild_cli.provisioning.registry import REGISTRY, load_registry
from fedwild_cli.serving.connection import Check
from fedwild_cli.serving.fleet_proxy import nginx
from fedwild_cli.serving.server_service import use_kit_folders

NAMES = ("policy", "version", "disk", "data", "encoder", "device")
BYTES_TO_START, BYTES_FOR_AN_IMAGE = 5 * 10**8, 3 * 224**2 + 10**4
"""An encoder and a model; and an image's pixels and features in the cache."""
BYTES_FOR_A_SITE = 2 * 10**8
"""The SuperLink's database and its log each hold a site's copy of the encoder."""


def site_checks(policy_file: Path) -> Iterator[Check]:
    """Yield the checks of a site's machine."""
    try:
        (policy := load_policy(policy_file)).require_known_channels()
    except InputError as error:
        yield Check("policy", str(error), "Correct the file. The kit's README names its main keys.")
        return
    yield Check("policy", f"It names the site {policy.name}.")
    yield _version(policy)
    data, images = _data(policy)
    yield _disk(policy.state, BYTES_TO_START + images * BYTES_FOR_AN_IMAGE)
    yield from (data, _site_encoder(policy), _device(policy.device.use))


def server_checks() -> Iterator[Check]:
    """Yield the checks of the server whose kit is the working folder."""
    use_kit_folders()
    renew = "Run `fedwild provision --out DIR` to renew it, then restart the server."
    yield (
        Check("certificate", f"{SERVER_CERTIFICATE} is missing, or expires within 180 days.", renew)
        if needs_certificate(Path())
        else Check("certificate", "It lasts for over 180 days more.")
    )
    try:
        yield Check("version", _installed() + (f" It has {nginx()}." if fleet_is_http() else ""))
    except InputError as error:
        yield Check("version", _installed(), str(error))
    sites = len(load_registry(Path(REGISTRY)).sites)
    yield _disk(Path("state"), 2 * BYTES_TO_START + sites * BYTES_FOR_A_SITE)
    try:
        for repository in hub.PINNED:
            for name in hub.FILES:
                hub.fetch(repository, name)
        yield Check("encoder", f"It has {' and '.join(hub.PINNED)}, which it sends to the sites.")
    except InputError as error:
        remedy = "With internet, run `fedwild download --to encoders`. Put that folder in the kit."
        yield Check("encoder", str(error).partition("). ")[0].rstrip(".") + ".", remedy)


def _installed() -> str:
    app = installed_app().hash[:12]
    return f"This is FedWild {__version__} (app {app}), on Flower {version('flwr')}."


def _version(policy: Policy) -> Check:
    own, file = installed_app().hash, Path(SERVER_VERSION)
    try:
        server = json.loads(file.read_bytes()) if file.exists() else {"app": own, "version": ""}
        app, named = str(server["app"]), f"{server['version']} (app {str(server['app'])[:12]})"
    except (OSError, ValueError, KeyError, TypeError):
        return Check("version", f"{file} is damaged.", "Ask the operator for a copy.")
    if policy.apps == "any" or app in ([own] if policy.apps == "installed" else policy.apps):
        return Check(
            "version", _installed() + " Compare it with the server's." * (not file.exists())
        )
    if policy.apps != "installed":
        finding = f"The policy's `apps` does not list the server's app, {app}."
        return Check("version", finding, "List it there, or write `apps: installed`.")
    return Check(
        "version",
        f"{_installed()} The server has {named}, whose runs this site would refuse.",
        f"Install the operator's FedWild. If the operator has upgraded too, ask for a new {file}.",
    )


def _disk(folder: Path, needed: int) -> Check:
    existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        remedy = "Give it to the account that runs FedWild, or name another folder in the policy."
        return Check("disk", f"Nothing can be written in {existing}.", remedy)
    free = shutil.disk_usage(existing).free
    finding = (
        f"{folder} has {free / 1e9:,.1f} GB free, and a run needs about {needed / 1e9:.1f} GB."
    )
    return Check("disk", finding, None if free >= needed else "Make room, or move the folder.")


def _data(policy: Policy) -> tuple[Check, int]:
    """Decode every image as a run would, small and into a folder that is then removed."""
    found, most = [], 0
    for name, path in policy.data.items():
        options = policy.data_options(Config().data.model_copy(update={"name": name}))
        try:
            with tempfile.TemporaryDirectory(prefix="fedwild-") as scratch:
                task = task_of(str(path), options, Path(scratch))
                domain = policy.domain or policy.name
                site = local_site(
                    *(policy.name, domain, path, options, 0),
                    held_out=False,
                    cache_dir=Path(scratch),
                    reader=reader_of(task),
                )
                images = sum(map(site.count, SPLITS))
        except FedWildError as error:
            remedy = "Mend that, or the path under `data` in the policy. A share must be mounted."
            return Check("data", f"The data set '{name}' cannot be used. {error}", remedy), most
        if (training := site.count("train")) < policy.min_images:
            finding = (
                f"'{name}' has {training} images to train on, fewer than the policy's min_images."
            )
            return Check("data", finding, "Add images."), most
        classes = task_options_type(task)().has_classes() * f" of {len(site.classes)} classes"
        found.append(f"'{name}' has {counted(images, 'image')}{classes}, for task={task}.")
        if damaged := outline(site)["damaged"]:
            found.append(
                f"{counted(damaged, 'damaged file')} would be left out; see `fedwild inspect`."
            )
        most = max(most, images)
    return Check("data", " ".join(found)), most


def _site_encoder(policy: Policy) -> Check:
    try:
        import timm

        for architecture in ("vit_small_patch14_dinov2", "resnet18"):
            timm.create_model(architecture)
    except Exception as error:  # A missing package, or one that does not fit the installed torch.
        finding = f"No encoder can be built here: {error}."
        return Check("encoder", finding, "Install FedWild again, as the kit's README says.")
    for file in store.file_of("", policy.state / "cache").parent.glob("*.safetensors"):
        if store.digest_of(file.read_bytes()) != file.stem:
            return Check("encoder", f"{file} is damaged.", "Delete it. The server sends it again.")
    return Check(
        "encoder", "It can be run here. The server sends its weights, so no hub is needed."
    )


def _device(choice: str) -> Check:
    on_cpu = f"The site computes on {counted(usable_cores(), 'CPU core')}."
    if choice == "cpu" or (choice == "auto" and not has_gpu_hardware()):
        return Check("device", on_cpu)
    if fault := gpu_fault("cuda" if choice == "auto" else choice):
        remedy = (
            "Install a PyTorch and a driver that suit it, or set the policy's device.use to cpu."
        )
        return Check("device", f"The GPU cannot be used: {fault.rstrip('.')}.", remedy)
    return Check("device", "The GPU works.")
