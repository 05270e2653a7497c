"""The data of a simulated federation, and of one deployed site."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from fedwild.data import findings
from fedwild.data.assignment import (
    assign_sites,
    attribute_columns,
    pooled_site,
    split_domains,
    training_site,
)
from fedwild.data.cache import cache_root
from fedwild.data.classes import distinct_names, means_no_label, natural_order
from fedwild.data.contract import SiteData
from fedwild.data.demo import demo_data
from fedwild.data.domain import DomainImages, Site, held_out_site, usable_domain
from fedwild.data.files import existing_path
from fedwild.data.listing import Domain, Listing, some_of
from fedwild.data.near_duplicates import with_near_duplicates
from fedwild.data.options import DataOptions
from fedwild.data.reader import Reader
from fedwild.data.scoring import InputFile
from fedwild.data.server_images import own_images, set_aside
from fedwild.errors import InputError, suggest


@dataclass(frozen=True)
class Simulation:
    """The training sites in a fixed order, then the held-out site if there is one."""

    sites: list[SiteData]
    warnings: list[str]
    server: SiteData | None = None
    """The labelled images that the server holds, if any."""
    columns: tuple[str, ...] = ()
    """The titles of its table's columns that have no role."""

    def site(self, name: str) -> SiteData:
        """Return the site of this name."""
        if name not in self._by_name:
            raise InputError(f"The data has no site '{name}'. {suggest(name, self._by_name)}")
        return self._by_name[name]

    @cached_property
    def _by_name(self) -> dict[str, SiteData]:
        return {site.name: site for site in self.sites}


def simulate(
    options: DataOptions, seed: int, reader: Reader, likely_size: int | None = None
) -> Simulation:
    """Divide one data set among simulated sites. Only the first call decodes images.

    While a plan has yet to choose the images' size, give the size that it is likely to choose.
    """
    if options.ood is not None:
        existing_path(options.ood)
    cache_dir = cache_root()
    listing = reader.list_as_set(options.path or demo_data(), options, cache_dir)
    holdout = _find_holdout(listing, options.holdout)
    training = _training_domains(listing, holdout)
    if not options.server_path:
        _check_classes(training, reader)
    columns = attribute_columns(listing, options)
    options = _at_likely_size(listing, options, reader, likely_size)

    seen = [usable_domain(listing.files, domain, options, cache_dir, reader) for domain in training]
    if options.path:  # The demo's digits are all different, however alike.
        seen = [with_near_duplicates(images, options, cache_dir) for images in seen]
    unseen = [usable_domain(listing.files, holdout, options, cache_dir, reader)] if holdout else []
    divided = split_domains(seen, options, training)
    server, to_assign = None, divided
    if options.server_path:
        server = own_images(options.server_path, options, reader)
    elif options.server_labels:
        server, to_assign = set_aside(divided, options, seed)
    assigned = list(assign_sites(to_assign, options, columns, seed))
    sites = [site for site in assigned if _can_train(site)]
    if options.pool and sites:
        sites = [pooled_site(sites)]
    classes = distinct_names(name for site in sites for name in site.classes)
    sites += [
        held_out_site(images.name, images.name, images, options.image_size) for images in unseen
    ]
    _check_sites(sites)

    warnings = list(_describe(listing, seen + unseen, classes, options))
    warnings += [leak for domain in divided for leak in findings.about_leaks(domain)]
    warnings += findings.about_splits(divided, options)
    warnings += [each for images in seen for each in findings.about_groups(images, options)]
    warnings += findings.about_ungrouped(seen if options.path else (), options)
    warnings += [each for images in unseen for each in findings.about_holdout(images, seen)]
    if idle := [site.name for site in assigned if not _can_train(site)]:
        warnings.append(
            findings.Finding(f"Left out for having no training image: {some_of(idle, 8)}.")
        )
    return Simulation(list(sites), warnings, server, listing.attributes)


def local_site(
    name: str,
    domain: str,
    path: str | Path,
    options: DataOptions,
    seed: int,
    *,
    held_out: bool,
    cache_dir: Path,
    reader: Reader,
    likely_size: int | None = None,
) -> Site:
    """Return a deployed site's own data, exactly as a simulation of it alone would hold it."""
    listing = reader.list_as_set(path, options, cache_dir, own_domain=domain)
    [own] = listing.domains.values()
    options = _at_likely_size(listing, options, reader, likely_size)
    images = usable_domain(listing.files, own, options, cache_dir, reader)
    if held_out:
        site = held_out_site(name, domain, images, options.image_size)
    else:
        images = with_near_duplicates(images, options, cache_dir)
        [divided] = split_domains([images], options)
        site = training_site(name, domain, [(divided, np.arange(len(images)))], options, seed)
        site.warnings.extend(findings.about_groups(images, options))
        site.warnings.extend(findings.about_ungrouped([images], options))
        site.warnings.extend(findings.about_leaks(divided))
        site.warnings.extend(findings.about_splits([divided], options))
    site.warnings.extend(_describe(listing, [images], images.named_classes, options))
    return site


def _at_likely_size(
    listing: Listing, options: DataOptions, reader: Reader, size: int | None
) -> DataOptions:
    """Spare large files a second decoding. Small ones are quick, and would only fill the disk."""
    entry = next((each for domain in listing.domains.values() for each in domain.entries), None)
    if size is None or entry is None:
        return options
    first = InputFile(entry.path, listing.files, entry.path).decoded(reader, options)
    is_small = isinstance(first, str) or 2 * max(first.width, first.height) < size
    return options if is_small else options.model_copy(update={"image_size": size})


def _can_train(site: Site) -> bool:
    return bool(site.count("train") or site.count("unlabelled"))


def _find_holdout(listing: Listing, name: str | None) -> Domain | None:
    if name is None:
        return None
    if (domain := listing.find(name)) is None:
        raise InputError(f"data.holdout: no domain '{name}'. {suggest(name, listing.domains)}")
    if not domain.entries:
        raise InputError(f"data.holdout: '{name}' has no labelled image. Choose another domain.")
    return domain


def _training_domains(listing: Listing, holdout: Domain | None) -> list[Domain]:
    domains = [d for d in listing.domains.values() if d.entries and d is not holdout]
    if holdout and not domains:
        raise InputError(
            f"Holding out '{holdout.name}' leaves nothing to train on. "
            "Add a domain, or unset data.holdout."
        )
    if not any(entry.split in (None, "train") for d in domains for entry in d.entries):
        raise InputError("Every image is in a val or test split. Add a train split.")
    return sorted(domains, key=lambda domain: natural_order(domain.name))


def _check_classes(domains: Sequence[Domain], reader: Reader) -> None:
    filled = distinct_names(
        name
        for domain in domains
        for name in ({e.label for e in domain.entries} if reader.labels_images else domain.classes)
        if not (reader.labels_images and means_no_label(name))
    )
    if len(filled) < reader.least_classes:
        needed = "two classes or more" if reader.least_classes > 1 else "a class"
        raise InputError(
            f"Training needs images of {needed}, and found "
            f"{f'only {filled[0]!r}' if filled else 'none'}. "
            f"Check that data.path is the folder above {reader.layout}.{reader.without_classes}"
        )


def _check_sites(sites: Sequence[Site]) -> None:
    if all(site.held_out for site in sites):
        raise InputError(
            "No image is left to train on: each, or its copy or group, is in another split. Add "
            "images or groups, or lower data.test_share, data.val_share and data.calibration_share."
        )
    for name, count in Counter(site.name for site in sites).items():
        if count > 1:
            raise InputError(f"Two sites would be named '{name}'. Rename a domain or a site.")


def _describe(
    listing: Listing, domains: Sequence[DomainImages], classes: Sequence[str], options: DataOptions
) -> Iterator[str]:
    yield from findings.about_listing(listing)
    for images in domains:
        yield from findings.about_images(images)
        yield from findings.about_classes(images, classes)
    yield from findings.about_numbers(classes)
    yield from findings.about_overlap(domains)
    yield from findings.about_size(domains, options.image_size)
