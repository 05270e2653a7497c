"""Finds the domains of an annotated data set: `[<domain>/]<the task's usual layout>`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from fedwild.data.classes import refuse_ambiguity, tidy_name
from fedwild.data.contract import Split
from fedwild.data.files import existing_path, is_leftover, open_files
from fedwild.data.formats import suffix_of
from fedwild.data.listing import Domain, Listing, split_named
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
) -> Listing:
    """List a folder or a zip.

    `is_domain` says whether the task's layout begins directly in a folder with these files. `fill`
    is given each such folder's prefix and files, and adds their entries to the domain.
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
    found = domain_folders(paths, is_domain)
    top = location.name if location.is_dir() else location.stem
    names = {prefix: prefix.rstrip("/").replace("/", "-") or top for prefix in _shortened(found)}
    refuse_ambiguity(names.values(), str(location))
    for (prefix, inside), name in zip(found.items(), names.values(), strict=True):
        fill(listing, listing.domain(tidy_name(name) or "data"), prefix, inside)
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
