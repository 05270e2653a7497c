"""Images for a finished model: labelled sets to score, and unlabelled files to predict on."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedwild.data import findings
from fedwild.data.cache import cache_root
from fedwild.data.classes import natural_order
from fedwild.data.decoding import Decoded
from fedwild.data.domain import DomainImages, Site, held_out_site, usable_domain
from fedwild.data.files import Files, Folder, existing_path, open_files
from fedwild.data.listing import some_of
from fedwild.data.options import DataOptions
from fedwild.data.reader import Reader
from fedwild.data.sources import is_table
from fedwild.data.sources.manifest import Manifest
from fedwild.errors import TOO_LARGE_TO_DECODE, InputError


def scoring_sets(
    path: str | Path,
    options: DataOptions,
    reader: Reader,
    renamed: Callable[[DomainImages], DomainImages] = lambda images: images,
) -> list[Site]:
    """Return a held-out site for each domain: its test split if it has one, else all of it."""
    options = options.model_copy(update={"split_rule": "hashed"})  # Nothing is split here.
    listing = reader.using(options).list(path, cache_root())
    sites = []
    for name in sorted(listing.domains, key=natural_order):
        if listing.domains[name].entries:
            images = usable_domain(
                listing.files, listing.domains[name], options, cache_root(), reader
            )
            sites.append(held_out_site(name, name, renamed(images), options.image_size))
            sites[-1].warnings.extend(findings.about_images(images))
    sites[0].warnings.extend(findings.about_listing(listing))
    return sites


class InputFile(NamedTuple):
    """A file to predict on: its path as the user would write it, and where it is."""

    path: str
    files: Files
    name: str

    def decoded(self, reader: Reader, options: DataOptions) -> Decoded | str:
        """Return the file as the model sees it, or its problem in words."""
        try:
            return reader.decode_input(self.files, self.name, options)
        except MemoryError:
            return TOO_LARGE_TO_DECODE


def find_inputs(paths: Sequence[Path], reader: Reader) -> list[InputFile]:
    """Return what the reader takes for inputs in some files, folders, zips or manifests."""
    if not (found := [file for path in paths for file in _inputs_at(Path(path), reader)]):
        raise InputError(
            f"Found no image or other input of this model in {some_of(map(str, paths))}. "
            "Give files of the kind that it trained on, or folders, zips or manifests of them."
        )
    return found


def read_images(
    paths: Sequence[Path], options: DataOptions, reader: Reader
) -> Iterator[tuple[str, NDArray[np.uint8] | str]]:
    """Yield each input's path with its pixels, or with its problem in words.

    The paths are checked before the first image.
    """
    found = find_inputs(paths, reader)
    return ((file.path, _pixels(file, options, reader)) for file in found)


def _inputs_at(path: Path, reader: Reader) -> list[InputFile]:
    location = existing_path(path)
    # A point cloud may be a table too.
    if is_table(location) and not reader.is_input(folder := Folder(location.parent), location.name):
        listed = Manifest(folder, location.name, reader.options).paths
        return [
            InputFile(str(path.parent / each), folder, each)
            for each in dict.fromkeys(listed)
            if each
        ]
    if not location.is_dir() and location.suffix.lower() != ".zip":
        return [InputFile(str(path), Folder(location.parent), location.name)]
    files = open_files(location)
    names = [name for name in files.walk() if reader.is_input(files, name)]
    return [InputFile(str(path / name), files, name) for name in sorted([*names, *files.skipped])]


def _pixels(file: InputFile, options: DataOptions, reader: Reader) -> NDArray[np.uint8] | str:
    decoded = file.decoded(reader, options)
    return decoded if isinstance(decoded, str) else decoded.pixels
