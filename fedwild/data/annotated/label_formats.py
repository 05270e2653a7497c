"""Lists a data set whose annotations may be in any of several formats, one for each domain."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path

from fedwild.data.annotated.label_files import read_ends
from fedwild.data.annotated.layout import Paths, domain_folders, list_domains, split_of_name
from fedwild.data.contract import Split
from fedwild.data.files import Files, Unreadable, loosely
from fedwild.data.formats import is_image
from fedwild.data.listing import Domain, Listing, Problem, some_of, split_named
from fedwild.errors import InputError

PRECEDENCE: tuple[Split | None, ...] = (None, "train", "val", "test")
"""An image that is given two splits stays in the later one."""

_FILES_SAMPLED = 20
_ROLES = (
    *("images", "image", "jpegimages", "imgs", "img", "pics", "pictures", "photos"),
    *("labels", "label", "annotations", "annotation", "ann", "jsons", "json", "labelme"),
)


@dataclass
class DomainFolder:
    """One domain's folder while it is listed. Every path here includes the folder's prefix."""

    listing: Listing
    domain: Domain
    prefix: str
    paths: Paths
    cache_dir: Path
    used: set[str] = field(default_factory=set)
    """The files that were read or reported. The others are counted as ignored."""

    @property
    def files(self) -> Files:
        return self.listing.files

    @cached_property
    def images(self) -> list[str]:
        return [path for path in self.paths if is_image(self.files, path)]

    @cached_property
    def _images_by_name(self) -> dict[str, list[str]]:
        by_name: dict[str, list[str]] = {}
        for path in self.images:
            by_name.setdefault(loosely(name_of(path)), []).append(path)
        return by_name

    def inside(self, path: str) -> str:
        """Return the path without the folder's prefix."""
        return path.removeprefix(self.prefix)

    def split_of(self, path: str) -> Split | None:
        """Return the split that the topmost of the file's folders names."""
        folders = self.inside(path).split("/")[:-1]
        return next(filter(None, map(split_of_name, folders)), None)

    def split_of_labels(self, path: str) -> Split | None:
        """Return the split of a file that annotates many images."""
        return split_of_name(name_of(path)) or self.split_of(path)

    def find_image(self, name: str, source: str, usual_folder: str = "images") -> str | None:
        """Return the image that the file `source` calls by this name, or report that none is."""
        parts = loosely(name.replace("\\", "/")).split("/")
        found = self._images_by_name.get(parts[-1], [])
        if len(found) > 1 and len(parts) > 1:  # Each of a thousand videos may have a 0001.jpg.
            found = [path for path in found if f"/{path}".endswith(f"/{name}")] or found
        if len(found) > 1:
            fits = [(*self._fit(p, parts, source), usual_folder in p.split("/")) for p in found]
            best = max(fits)
            found = [path for path, fit in zip(found, fits, strict=True) if fit == best]
        if len(found) != 1:
            why = f"it could be {some_of(found)}" if found else "there is no such image"
        elif self._is_namesake(found[0], parts, source):
            why = f"the only such image is another split's, {found[0]}"
        else:
            self.used.add(found[0])
            return found[0]
        self.leave_out(name, f"named in {source}, but {why}")
        return None

    def _fit(self, path: str, parts: list[str], source: str) -> tuple[int, bool, bool]:
        own = loosely(path).split("/")
        return (
            sum(own[-length:] == parts[-length:] for length in range(1, len(parts) + 1)),
            folder_of(path) == folder_of(source),
            self.split_of(path) == self.split_of_labels(source),
        )

    def _is_namesake(self, path: str, parts: list[str], source: str) -> bool:
        """Numbering often starts again in each split's folder."""
        expected = split_of_name(" ".join(parts[:-1])) or self.split_of_labels(source)
        is_elsewhere = self.split_of(path) not in (None, expected)
        return is_elsewhere and expected in self._splits_with_a_folder

    @cached_property
    def _splits_with_a_folder(self) -> set[Split]:
        return set(filter(None, map(self.split_of, {f"{folder_of(p)}/" for p in self.images})))

    def leave_out(self, path: str, why: str) -> None:
        """Report a file that is not used."""
        self.used.add(path)
        self.listing.problems.append(Problem(path, why))

    def fault(self, path: str, what: str) -> None:
        """Report what was wrong in an annotation, and what was done about it."""
        self.listing.faults.append(Problem(path, what))

    def note(self, sentence: str) -> None:
        """Say how the domain was understood."""
        self.listing.notes.append(f"In '{self.domain.name}', {sentence}")

    @contextmanager
    def relying_on(self, path: str) -> Iterator[None]:
        """Stop at a fault in a file that many images depend on."""
        self.used.add(path)
        try:
            yield
        except Unreadable as error:
            where = self.files.location / path
            raise InputError(f"Cannot read {where}: {error}. Repair it or move it away.") from None


@dataclass(frozen=True)
class Format:
    """One way of writing annotations."""

    name: str
    label_files: Callable[[Paths], Paths]
    """Picks, by name, its annotation files from those of a domain's folder."""
    sign: str
    """A pattern that its annotation files contain, and others do not. Empty if the name tells."""
    fill: Callable[[DomainFolder, Paths], None]
    """Adds the examples that these annotation files describe."""


def list_formats(
    formats: Sequence[Format],
    layout: str,
    source: str | Path,
    cache_dir: Path,
    own_domain: str | None,
    *,
    takes_unlabelled: bool = False,
) -> Listing:
    """List each domain in the first of the formats that gives it an example."""
    fill = partial(fill_domain, formats, cache_dir)
    return list_domains(
        source, own_domain, layout, holds_any(formats), fill, takes_unlabelled=takes_unlabelled
    )


def fill_domain(
    formats: Sequence[Format],
    cache_dir: Path,
    listing: Listing,
    domain: Domain,
    prefix: str,
    inside: Paths,
) -> None:
    """Add a folder's examples to its domain."""
    folder = DomainFolder(listing, domain, prefix, [prefix + p for p in inside], cache_dir)
    named = [(each, [prefix + path for path in each.label_files(inside)]) for each in formats]
    if len(named := [pair for pair in named if pair[1]]) > 1:  # Several formats share file names.
        named.sort(key=lambda pair: not _shows(listing.files, pair[1], pair[0].sign))
    for each, labels in named:
        if not domain.entries:
            domain.classes.clear()
            each.fill(folder, labels)
        elif _shows(listing.files, labels, each.sign):
            folder.note(f"the {each.name} annotations are not read, as there are others.")
            folder.used.update(labels)
    if unnamed := [path for path in folder.images if path not in folder.used]:
        folder.note(f"no annotation names these images, which are left out: {some_of(unnamed)}.")
    listing.ignored += sorted(set(folder.paths) - folder.used - set(unnamed))


def recognise(formats: Sequence[Format], files: Files, paths: Paths) -> bool:
    """Say whether some domain has files that are named and written as in one of the formats."""
    return any(
        _shows(files, [prefix + path for path in each.label_files(inside)], each.sign)
        for prefix, inside in domain_folders(paths, holds_any(formats)).items()
        for each in formats
    )


def name_of(path: str) -> str:
    """Return a path's last part."""
    return path.rpartition("/")[2]


def folder_of(path: str) -> str:
    """Return all but a path's last part."""
    return path.rpartition("/")[0]


def below_split(path: str) -> str:
    """Return the path in lower case, and without a first folder such as 'val' or 'train2017'."""
    top, slash, rest = path.lower().partition("/")
    return rest if slash and split_named(top.rstrip("0123456789_-")) else path.lower()


def pairing_key(path: str) -> str:
    """Return what an image's path and its label file's have in common."""
    *folders, name = loosely(path).split("/")
    return "/".join([*(f for f in folders if f not in _ROLES), name.rpartition(".")[0] or name])


def nearest_first(lists: Paths, home: str) -> list[list[str]]:
    """Group class lists by how near they are to the labels in a folder.

    The folder's own branch comes first, in which images/val/ counts as labels/val/. The lists of
    other branches come last, all together.
    """

    def nearness(path: str) -> tuple[int, int]:
        place = path.removesuffix(name_of(path))
        if not pairing_key(f"{home}/").startswith(branch := pairing_key(place)):
            return -1, -1
        return branch.count("/"), place.count("/") if f"{home}/".startswith(place) else -1

    ranked = sorted(lists, key=nearness, reverse=True)
    return [list(level) for _, level in groupby(ranked, nearness)]


def holds_any(formats: Sequence[Format]) -> Callable[[Paths], bool]:
    """Return a test of whether a folder's files are named as in one of the formats."""
    return lambda paths: any(each.label_files(paths) for each in formats)


def _shows(files: Files, labels: Paths, sign: str) -> bool:
    spread = labels[:: max(1, len(labels) // _FILES_SAMPLED)]
    return any(re.search(sign, read_ends(files, path)) for path in spread)
