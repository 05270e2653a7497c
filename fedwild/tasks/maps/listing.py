"""Lists one folder of images and targets: which files make each example, and how to read them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fedwild.data.annotated.layout import Paths
from fedwild.data.classes import class_key, tidy_name
from fedwild.data.listing import Domain, Entry, Listing, Problem, some_of, split_named
from fedwild.errors import InputError
from fedwild.tasks.maps import sidecars
from fedwild.tasks.maps.folders import (
    DEPTH,
    DERIVED_FROM,
    IMAGE,
    SEGMENTATION,
    Placed,
    partners,
    roles_to_read,
    sort_files,
    usual_folder,
)
from fedwild.tasks.maps.legend import Legend, classes_of, named_legend, plain_legend
from fedwild.tasks.maps.quantities import FIELD_OF_VIEW
from fedwild.tasks.maps.stored import COLOUR, WHITE, spelt
from fedwild.tasks.maps.values import Values, find_values, palettes_disagree, take_census

_REVISION = 2  # Raise it when a target is read or derived in another way.


class Recipe(NamedTuple):
    """An entry's `details`."""

    roles: tuple[str, ...]
    """What each of its companions holds."""
    folders: tuple[str, ...]
    taskonomy: bool
    legend: Legend | None = None
    revision: int = _REVISION


class Lister:
    """Fills the domains, and afterwards reads the masks of those that the listing still has."""

    def __init__(self, targets: Sequence[str]) -> None:
        self._targets = targets
        self._prefixes: dict[str, str] = {}
        self._lacking: dict[str, str] = {}

    def fill(self, listing: Listing, domain: Domain, prefix: str, paths: Paths) -> None:
        """Add the examples under a folder. Taskonomy's buildings each make a domain."""
        by_role = sort_files(listing.files, prefix, paths)
        placed = {each.path for files in by_role.values() for each in files}
        listing.ignored += [prefix + path for path in paths if prefix + path not in placed]
        splits = sidecars.voc_splits(listing, prefix, paths)
        above = next(filter(None, map(split_named, prefix.split("/"))), None)
        buildings: dict[str, dict[str, list[Placed]]] = {}
        for role, files in by_role.items():
            for each in files:
                buildings.setdefault(each.building, {}).setdefault(role, []).append(each)
        if buildings and "" not in buildings:
            del listing.domains[domain.name]
        for building, own in sorted(buildings.items()):
            part = listing.domain(tidy_name(building)) if building else domain
            self._prefixes[part.name] = prefix
            part.entries += [
                entry._replace(split=entry.split or splits.get(class_key(image.stem), above))
                for image, entry in self._examples(listing, part.name, own)
            ]

    def refuse_lacking(self) -> None:
        """Say what is missing, if no domain had a folder for each target that needs one."""
        if self._lacking and self._lacking.keys() == self._prefixes.keys():
            raise InputError(next(iter(self._lacking.values()))) from None

    def finish(self, listing: Listing, cache_dir: Path) -> None:
        """Find the classes, and say what is derived."""
        listing.ignored = [path for path in listing.ignored if not sidecars.is_sidecar(path)]
        said: dict[str, list[str]] = {}
        for domain in listing.domains.values():
            if domain.name in self._lacking:
                raise InputError(self._lacking[domain.name])
            notes = (
                _about_derived(self._targets, domain.entries[0].details) if domain.entries else []
            )
            if domain.entries and SEGMENTATION in self._targets:
                notes += _add_legend(listing, domain, self._prefixes[domain.name], cache_dir)
            for note in notes:
                said.setdefault(note, []).append(f"'{domain.name}'")
        listing.notes += [f"In {some_of(domains)}, {note}." for note, domains in said.items()]

    def _examples(
        self, listing: Listing, domain: str, by_role: dict[str, list[Placed]]
    ) -> list[tuple[Placed, Entry]]:
        roles = roles_to_read(self._targets, by_role)
        if lacking := [role for role in roles if role not in by_role]:
            self._lacking[domain] = self._remedy(domain, lacking[0], by_role)
            return []
        images = by_role.get(IMAGE, [])
        columns = [_column(listing, images, by_role[role]) for role in roles]
        groups = sidecars.find_groups(listing, domain, self._prefixes[domain], images)
        examples = []
        for image, group, *matches in zip(images, groups, *columns, strict=True):
            if problem := _mismatch(roles, matches):
                listing.problems.append(Problem(image.path, problem))
                continue
            files = [found[0] for found in matches]
            recipe = Recipe(tuple(roles), tuple(f.folder for f in files), bool(image.point))
            entry = Entry(image.path, "", image.split, group=group, details=recipe)
            examples.append((image, entry._replace(companions=tuple(f.path for f in files))))
        return examples

    def _remedy(self, domain: str, role: str, by_role: dict[str, list[Placed]]) -> str:
        wanting = [each for each in self._targets if role in roles_to_read([each], by_role)]
        return (
            f"'{domain}' has no {usual_folder(role)} with image files, so {', '.join(wanting)} "
            f"can be neither read nor derived. Put {usual_folder(role)} beside its images/, with "
            "a file of the same stem for each image, or choose other targets or another task."
        )


def _column(listing: Listing, images: list[Placed], files: list[Placed]) -> list[list[Placed]]:
    matches = list(partners(images, files))
    used = {each.path for found in matches for each in found}
    listing.problems += [
        Problem(f.path, "no image of its name") for f in files if f.path not in used
    ]
    return matches


def _mismatch(roles: Sequence[str], matches: Sequence[list[Placed]]) -> str | None:
    for role, found in zip(roles, matches, strict=True):
        if not found:
            return f"no file of its name in {usual_folder(role)}"
        if len(found) > 1:
            return f"several files match it ({some_of(each.path for each in found)}); keep one"
    return None


def _about_derived(targets: Sequence[str], recipe: Recipe) -> list[str]:
    view = f"assuming a field of view of {FIELD_OF_VIEW} degrees"
    notes = []
    for source, how in ((IMAGE, "the image"), (DEPTH, f"depth, {view}")):
        if own := [t for t in targets if t not in recipe.roles and DERIVED_FROM.get(t) == source]:
            notes.append(f"these targets are not measured but derived from {how}: {', '.join(own)}")
    if "depth_euclidean" in recipe.folders:
        notes.append(f"distances are converted to depth along the camera's axis, {view}")
    return notes


def _add_legend(listing: Listing, domain: Domain, prefix: str, cache_dir: Path) -> list[str]:
    """Give the domain its classes and its entries their legend, and return what to say of it."""
    recipe: Recipe = domain.entries[0].details
    column = recipe.roles.index(SEGMENTATION)
    masks = [entry.companions[column] for entry in domain.entries]
    all_counts = take_census(listing.files, domain.name, masks, cache_dir)
    given = sidecars.find_names(listing.files, prefix)
    names_colours = given is not None and max(given.codes or [0]) >= COLOUR
    has_palettes = any(counts.palette for counts in all_counts)
    if by_colour := has_palettes and (names_colours or palettes_disagree(all_counts)):
        all_counts = take_census(listing.files, domain.name, masks, cache_dir, by_colour)
    values = find_values(all_counts)
    given = given or _usual_names(recipe, column, values)
    legend = (
        named_legend(values, given, domain.name) if given else plain_legend(values, domain.name)
    )
    legend = legend._replace(by_colour=by_colour)
    domain.classes |= classes_of(legend)
    domain.entries = [e._replace(details=e.details._replace(legend=legend)) for e in domain.entries]
    return [_about_legend(legend, given)]


def _about_legend(legend: Legend, given: sidecars.Names | None) -> str:
    read = some_of((f"{spelt(code)} as '{name}'" for code, name in legend.meanings if name), 4)
    if void := [spelt(code) for code, name in legend.meanings if not name]:
        read += f", and {some_of(void)} as unlabelled"
    source = f"by {given.source}" if given else "without a classes.txt to name them"
    return f"mask values are read {source}: {read}"


def _usual_names(recipe: Recipe, column: int, values: Values) -> sidecars.Names | None:
    if recipe.taskonomy:
        return sidecars.TASKONOMY
    if recipe.folders[column] != "segmentationclass" or values.codes == [0, WHITE]:
        return None
    coloured = max(values.codes, default=0) >= COLOUR
    own = set(sidecars.VOC.codes or ()) if coloured else set(range(len(sidecars.VOC.names) - 1))
    return sidecars.VOC if values.common - {WHITE} <= own else None
