"""Images for a finished model: labelled sets to score, and unlabelled files to predict on."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedwild.data import findings
from fedwild.data.cache import cache_root
from fedwild.data.classes import natural_order
from fedwild.data.decoding import decode_file
from fedwild.data.domain import usable_domain
from fedwild.data.files import Files, Folder, existing_path, open_files
from fedwild.data.formats import is_image
from fedwild.data.holdings import Site, held_out_site
from fedwild.data.listing import some_of
from fedwild.data.options import DataOptions
from fedwild.data.readers.contract import Reader
from fedwild.data.readers.labels import LABELLED_IMAGES
from fedwild.errors import InputError


def scoring_sets(
    path: str | Path, options: DataOptions, reader: Reader = LABELLED_IMAGES
) -> list[Site]:
    """Return a held-out site for each domain: its test split if it has one, else all of it."""
    listing = reader.list(path, cache_root())
    sites = []
    for name in sorted(listing.domains, key=natural_order):
        if listing.domains[name].entries:
            images = usable_domain(
                listing.files, listing.domains[name], options, cache_root(), reader
            )
            sites.append(held_out_site(name, name, images, options.image_size))
            sites[-1].warnings.extend(findings.about_images(images))
    sites[0].warnings.extend(findings.about_listing(listing))
    return sites


def read_images(
    paths: Sequence[Path], options: DataOptions
) -> Iterator[tuple[str, NDArray[np.uint8] | str]]:
    """Yield each image's path with its pixels, or with its problem in words.

    The paths are files, folders of any depth or zips. They are checked before the first image.
    """
    found = [image for path in paths for image in _find_images(Path(path))]
    if not found:
        raise InputError(
            f"Found no image in {some_of(map(str, paths))}. Give image files, folders or zips."
        )
    return ((shown, _pixels(files, name, options)) for shown, files, name in found)


def _find_images(path: Path) -> list[tuple[str, Files, str]]:
    location = existing_path(path)
    if not location.is_dir() and location.suffix.lower() != ".zip":
        return [(str(path), Folder(location.parent), location.name)]
    files = open_files(location)
    names = [name for name in files.walk() if is_image(files, name)]
    return [(str(path / name), files, name) for name in sorted(names)]


def _pixels(files: Files, name: str, options: DataOptions) -> NDArray[np.uint8] | str:
    decoded = decode_file(files, name, options)
    return decoded if isinstance(decoded, str) else decoded.pixels
