"""Finds the domains of an annotated data set: `[<domain>/]<the task's usual layout>`."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from fedwild.data.classes import UNLABELLED, means_no_label, refuse_ambiguity, tidy_name
from fedwild.data.contract import Split
from fedwild.data.files import existing_path, is_leftover, open_files
from fedwild.data.formats import is_image, suffix_of
from fedwild.data.listing import Domain, Entry, Listing, split_named
from fedwild.data.options import DataOptions
from fedwild.data.sources import keep_only
from fedwild.data.sources.manifest import complete_from_tables, tables_near_the_top
from fedwild.errors import InputError

Paths = Sequence[str]
"""Files, relative to some folder."""


def list_domains(
    source: str | Path,
    own_domain: str | None,
    layout: str,
    is_domain: Callable[[Paths], bool],
    fill: Callable[[Listing, Domain, str, Paths], None],
    *,
    takes_unlabelled: bool = False,
) -> Listing:
    """List a folder or a zip.

    `is_domain` says whether the task's layout begins directly in a folder with these files. `fill`
    is given each such folder's prefix and files, and adds their entries to the domain. If the
    reader `takes_unlabelled`, the images in a folder of that name are the domain's last entries.
    """
    location = existing_path(source)
    if not location.is_dir() and suffix_of(location.name) != "zip":
        raise InputError(f"{location} is not a folder or a zip. Give one that holds {layout}.")
    listing, paths = Listing(open_files(location)), []
    for path in listing.files.walk():
        if is_leftover(path):
            listing.ignored.append(path)
        elif not path.endswith("/"):
            paths.append(path)
    unlabelled = _unlabelled_folders(paths, is_domain) if takes_unlabelled else {}
    paths = [path for path in paths if not path.startswith(tuple(unlabelled))]
    found = domain_folders(paths, is_domain)
    owners = {folder: _owner(folder, found) for folder in unlabelled}
    found |= {prefix: () for prefix in owners.values() if prefix not in found}
    top = location.name if location.is_dir() else location.stem
    names = {prefix: prefix.rstrip("/").replace("/", "-") or top for prefix in _shortened(found)}
    refuse_ambiguity(names.values(), str(location))
    for (prefix, inside), name in zip(found.items(), names.values(), strict=True):
        domain = listing.domain(tidy_name(name) or "data")
        if inside:
            fill(listing, domain, prefix, inside)
        own = [f + path for f, below in unlabelled.items() if owners[f] == prefix for path in below]
        domain.entries += [Entry(p, UNLABELLED) for p in own if is_image(listing.files, p)]
        listing.ignored += [path for path in own if not is_image(listing.files, path)]
    listing.ignored += [path for path in paths if not path.startswith(tuple(found))]
    if not any(domain.entries for domain in listing.domains.values()):
        first = "".join(f" ({path}: {why})" for path, why in listing.problems[:1])
        raise InputError(
            f"{location} holds no annotated example of this task{first}. Use {layout}, with or "
            "without a <domain>/ above it, or set another task."
        )
    if own_domain is not None:
        keep_only(listing, own_domain)
    return listing


def _unlabelled_folders(paths: Paths, is_domain: Callable[[Paths], bool]) -> dict[str, list[str]]:
    """Return the files of each folder that is named so, by its prefix, unless it has labels."""
    folders: dict[str, list[str]] = {}
    for path in (each for each in paths if "unlabel" in each.lower()):
        *parts, _ = path.split("/")
        for at in [at for at, part in enumerate(parts) if means_no_label(part)][:1]:
            prefix = "/".join([*parts[: at + 1], ""])
            folders.setdefault(prefix, []).append(path.removeprefix(prefix))
    return {name: own for name, own in folders.items() if not domain_folders(own, is_domain)}


def _owner(folder: str, domains: Collection[str]) -> str:
    """Return the domain that it lies in. Else its parent is one, or it is, beside other domains."""
    parent = "".join(folder.rstrip("/").rpartition("/")[:2])
    own = folder if any(each.startswith(parent) for each in domains) else parent
    return next((each for each in domains if folder.startswith(each)), own)


def with_tables(listing: Listing, options: DataOptions) -> Listing:
    """Give the examples their patients and splits from the tables that nothing else has read."""
    if options.checks_layout:
        complete_from_tables(listing, tables_near_the_top(listing.ignored), options)
    return listing


def domain_folders(paths: Paths, is_domain: Callable[[Paths], bool]) -> dict[str, Paths]:
    """Return the files of each topmost folder that is a domain, by the folder's prefix."""
    if is_domain(paths):
        return {"": paths}
    return {
        f"{folder}/{prefix}": inside
        for folder, below in sorted(subfolders(paths).items())
        for prefix, inside in domain_folders(below, is_domain).items()
    }


def subfolders(paths: Paths) -> dict[str, list[str]]:
    """Return the files below each top folder, relative to it."""
    folders: dict[str, list[str]] = {}
    for path in paths:
        folder, slash, rest = path.partition("/")
        if slash:
            folders.setdefault(folder, []).append(rest)
    return folders


def split_of_name(name: str) -> Split | None:
    """Return the split that a name such as 'val', 'train2017' or 'instances_val2017' gives."""
    words = "".join(char if char.isalpha() else " " for char in name).split()
    return next(filter(None, map(split_named, reversed(words))), None)


def _shortened(found: dict[str, Paths]) -> list[str]:
    """Drop the lone folders that zipping leaves above the domains, and those below each."""
    parts = [prefix.split("/")[:-1] for prefix in found]
    while parts and all(len(each) > 1 and each[0] == parts[0][0] for each in parts):
        parts = [each[1:] for each in parts]
    tops = [each[:1] for each in parts]
    return [
        "/".join(top if tops.count(top) == 1 else each)
        for top, each in zip(tops, parts, strict=True)
    ]
