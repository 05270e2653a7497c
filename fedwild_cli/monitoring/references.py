"""Finds the held-out images that a site's new ones are compared with."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from fedwild.data.classes import class_key
from fedwild.data.domain import Site
from fedwild.data.listing import some_of
from fedwild.errors import InputError, suggest
from fedwild.monitoring.cases import Cases, portions_of, whole_sources
from fedwild.runs.folder import RunFolder
from fedwild_cli.used_images import simulation_of, used_images

OWN_REFERENCE = (
    "--reference FOLDER, with earlier images of the site that the model never trained on"
)


class Reference(NamedTuple):
    """A reference, the other images that are not new either, and where they came from."""

    cases: Cases
    old: Cases
    origin: str


def domains_by_name(folder: RunFolder) -> dict[str, str]:
    """Return the domain of each of the run's sites and domains."""
    summary = folder.summary()
    sites = {name: site["domain"] or name for name, site in summary.get("sites", {}).items()}
    return sites | {name: name for name in summary.get("domains", {})}


def site_of(folder: RunFolder, data: Path, asked: str | None) -> str:
    """Return the site or domain that was asked for, or else the only one that the data can be."""
    names = domains_by_name(folder)
    if asked is not None:
        if match := [name for name in names if class_key(name) == class_key(asked)]:
            return match[0]
        raise InputError(
            f"The run has no site or domain '{asked}'. {suggest(asked, names)} "
            f"For a new site, add {OWN_REFERENCE}."
        )
    domains, parts = sorted(set(names.values())), set(map(class_key, data.absolute().parts[-2:]))
    likely = domains if len(domains) == 1 else [each for each in names if class_key(each) in parts]
    if len(likely) != 1:
        raise InputError(
            "New images are compared with their own site's held-out images. Say whose they are: "
            f"add --site with one of {some_of(domains, 10)}. Or add {OWN_REFERENCE}."
        )
    return likely[0]


def run_sites(folder: RunFolder) -> list[Site] | None:
    """Return the run's simulated sites, if their data is here and is as it was."""
    simulation = simulation_of(folder)
    return cast(list[Site], simulation.sites) if simulation else None


def run_reference(folder: RunFolder, site: str, classes: Sequence[str], new: Cases) -> Reference:
    """Return the site's test images or, if those are what is to be checked, its calibration's."""
    if (everyone := run_sites(folder)) is None:
        raise InputError(
            f"The held-out images of '{site}' are unknown: the run's data is not here, or has "
            f"changed. Add {OWN_REFERENCE}. If the run had methods=[drift], you can instead give "
            "--state the site's state folder."
        )
    sites = [each for each in everyone if site in (each.name, each.domain)]
    trained = Cases.of(portions_of(everyone, ["train"]), classes)
    test = Cases.of(portions_of(sites, ["test"]), classes)
    if np.isin(new.images, trained.images).any():  # The run's own data, with whatever it gained.
        return Reference(test, Cases.of(whole_sources(everyone), classes), f"{site}'s test split")
    calibration = Cases.of(portions_of(sites, ["calibration"]), classes)
    if len(calibration) and np.isin(test.images, new.images).mean() > 0.5:
        return Reference(calibration, trained, f"{site}'s calibration split")
    return Reference(test, trained, f"{site}'s test split")


def given_reference(
    folder: RunFolder, cases: Cases, origin: str, classes: Sequence[str]
) -> Reference:
    """Return the user's reference, less any images that the run is known to have trained on."""
    trained = Cases.of(portions_of(run_sites(folder) or [], ["train"]), classes)
    is_trained = np.isin(cases.images, used_images(folder)["trained"])
    is_trained |= np.isin(cases.groups, np.append(trained.groups, cases.groups[is_trained]))
    return Reference(cases[~is_trained], trained, origin)
