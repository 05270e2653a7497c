"""Lists one folder of images and targets: which files make each example, and how to read them.

Each of these faults is reported with the file's name.

- A target without an image is left out, as is an image with no target file or with several.
- A target of another size but the same shape is scaled to fit.
- A target of another shape, a damaged file, indices in a JPEG, and depth in false colours are
  skipped, within `data.max_damaged`.
- If the image has an EXIF orientation and the target has none, the target turns with the image,
  unless only the unturned shape fits.
- A target that is all background, all unlabelled or all unknown is kept.
- A target that can be neither read nor derived is refused, and the message names the folder to add.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fedwild.data.annotated.label_formats import fill_domain, folder_of, holds_any
from fedwild.data.annotated.layout import Paths
from fedwild.data.classes import class_key, tidy_name
from fedwild.data.files import Files
from fedwild.data.listing import Domain, Entry, Listing, Problem, some_of, split_named
from fedwild.errors import InputError
from fedwild.tasks.maps import painted, sidecars
from fedwild.tasks.maps.folders import (
    DEPTH,
    DERIVED_FROM,
    IMAGE,
    SEGMENTATION,
    Placed,
    as_cases,
    first_volume,
    partners,
    roles_to_read,
    sort_files,
    stem_of,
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


def mask_values_of(entries: Sequence[Entry]) -> dict[str, int]:
    """Return each class's code in these entries' masks. Shapes that are painted have none."""
    legends = (each.details.legend for each in entries if isinstance(each.details, Recipe))
    if (legend := next(legends, None)) is None:
        return {}
    # 1 and white may be read as one class. Only masks of levels are written with the latter.
    meanings = sorted(legend.meanings, reverse=not legend.snaps)
    return {name: code for code, name in meanings if name}


class Lister:
    """Fills the domains, and afterwards reads the masks of those that the listing still has."""

    def __init__(self, targets: Sequence[str], cache_dir: Path) -> None:
        self._targets, self._cache_dir = targets, cache_dir
        self._paths: dict[str, Paths] = {}
        self._prefixes: dict[str, str] = {}
        self._lacking: dict[str, str] = {}

    def fill(self, listing: Listing, domain: Domain, prefix: str, paths: Paths) -> None:
        """Add the examples under a folder. Taskonomy's buildings each make a domain."""
        if volume := first_volume(paths):
            raise InputError(
                f"{listing.files.location} holds 3D volumes ({prefix}{volume}), as nnU-Net and the "
                "Decathlon lay them out, and this task reads 2D images. Save volumes as NIfTI, "
                "and set task=segmentation3d."
            )
        by_role = sort_files(listing.files, prefix, paths)
        if SEGMENTATION not in by_role and self._paint(listing, domain, prefix, paths):
            return
        by_role[IMAGE] = as_cases(by_role.get(IMAGE, ()), by_role.get(SEGMENTATION, ()))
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
            self._prefixes[part.name], self._paths[part.name] = prefix, paths
            part.entries += [
                entry._replace(split=entry.split or splits.get(class_key(image.stem), above))
                for image, entry in self._examples(listing, part.name, own)
            ]

    def refuse_lacking(self) -> None:
        """Say what is missing, if no domain had a folder for each target that needs one."""
        if self._lacking and self._lacking.keys() == self._prefixes.keys():
            raise InputError(next(iter(self._lacking.values()))) from None

    def finish(self, listing: Listing) -> None:
        """Find the classes, and say what is derived."""
        listing.ignored = [path for path in listing.ignored if not sidecars.is_sidecar(path)]
        said: dict[str, list[str]] = {}
        for domain in listing.domains.values():
            if domain.name in self._lacking:
                raise InputError(self._lacking[domain.name])
            if not domain.entries or isinstance(domain.entries[0].details, painted.Outlines):
                continue
            notes = _about_derived(self._targets, domain.entries[0].details)
            if SEGMENTATION in self._targets:
                notes += self._add_legends(listing, domain)
            for note in notes:
                said.setdefault(note, []).append(f"'{domain.name}'")
        listing.notes += [f"In {some_of(domains)}, {note}." for note, domains in said.items()]

    def _paint(self, listing: Listing, domain: Domain, prefix: str, paths: Paths) -> bool:
        """Take the domain's masks from its shapes, if it has any."""
        if self._targets != (SEGMENTATION,) or not holds_any(painted.FORMATS)(paths):
            return False
        fill_domain(painted.FORMATS, self._cache_dir, listing, domain, prefix, paths)
        self._prefixes[domain.name] = prefix
        found = [Placed(e.path, IMAGE, "", e.split, (), stem_of(e.path)) for e in domain.entries]
        groups = sidecars.find_groups(listing, domain.name, prefix, found)
        domain.entries = [e._replace(group=g) for e, g in zip(domain.entries, groups, strict=True)]
        return bool(domain.entries)

    def _add_legends(self, listing: Listing, domain: Domain) -> list[str]:
        """Give the domain its classes and its entries their legends, and return what to say."""
        recipe: Recipe = domain.entries[0].details
        column, paths = recipe.roles.index(SEGMENTATION), self._paths[domain.name]
        masks = [entry.companions[column] for entry in domain.entries]
        homes = sorted(set(map(folder_of, masks)))
        names = sidecars.find_names(listing.files, self._prefixes[domain.name], paths, homes)
        alike: dict[str, list[str]] = {}
        for mask in masks:
            alike.setdefault(repr((names[folder_of(mask)] or ())[1:]), []).append(mask)
        usual = None if sidecars.has_unread_list(paths) else recipe.folders[column]
        legends, notes = dict[str, Legend](), []
        for index, own in enumerate(alike.values()):
            given = names[folder_of(own[0])]
            name = f"{domain.name}/{index}" if index else domain.name
            values, by_colour = _values_in(listing.files, name, own, given, self._cache_dir)
            given = given or (sidecars.TASKONOMY if recipe.taskonomy else _voc_names(usual, values))
            legend = (
                named_legend(values, given, domain.name)
                if given
                else plain_legend(values, domain.name)
            )
            legends |= dict.fromkeys(own, legend._replace(by_colour=by_colour))
            domain.classes |= classes_of(legend)
            notes.append(_about_legend(legend, given))
        domain.entries = [
            entry._replace(details=entry.details._replace(legend=legends[mask]))
            for entry, mask in zip(domain.entries, masks, strict=True)
        ]
        return notes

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


def _values_in(
    files: Files, name: str, masks: Paths, given: sidecars.Names | None, cache_dir: Path
) -> tuple[Values, bool]:
    """Return the masks' values, and whether a palette's colours stand in for its indices."""
    all_counts = take_census(files, name, masks, cache_dir)
    names_colours = given is not None and max(given.codes or [0]) >= COLOUR
    has_palettes = any(counts.palette for counts in all_counts)
    if by_colour := has_palettes and (names_colours or palettes_disagree(all_counts)):
        all_counts = take_census(files, name, masks, cache_dir, by_colour)
    return find_values(all_counts), by_colour


def _about_legend(legend: Legend, given: sidecars.Names | None) -> str:
    read = some_of((f"{spelt(code)} as '{name}'" for code, name in legend.meanings if name), 4)
    if void := [spelt(code) for code, name in legend.meanings if not name]:
        read += f", and {some_of(void)} as unlabelled"
    source = f"by {given.source}" if given else "without a classes.txt to name them"
    return f"mask values are read {source}: {read}"


def _voc_names(folder: str | None, values: Values) -> sidecars.Names | None:
    if folder != "segmentationclass" or values.codes == [0, WHITE]:
        return None
    coloured = max(values.codes, default=0) >= COLOUR
    own = set(sidecars.VOC.codes or ()) if coloured else set(range(len(sidecars.VOC.names) - 1))
    return sidecars.VOC if values.common - {WHITE} <= own else None
