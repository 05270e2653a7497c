"""Public data sets, read in the form in which they are published."""

import pickle
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

from fedwild.data.files import open_files
from fedwild.data.listing import Listing
from fedwild.data.sources.conversion import Record, list_converted
from fedwild.data.sources.presets import cifar, handwriting, photos
from fedwild.data.sources.presets.download import Download
from fedwild.errors import InputError

_ARRAYS: dict[str, Callable[[Download], Iterator[Record]]] = {
    "cifar10": cifar.cifar10,
    "cifar100": cifar.cifar100,
    "cifar10c": cifar.cifar10c,
    "femnist": handwriting.femnist,
    "digits_five": handwriting.digits_five,
}
_FOLDERS: dict[str, Callable[[Listing], None]] = {
    "office_caltech": photos.office_caltech,
    "pacs": photos.pacs,
    "domainnet": photos.domainnet,
}
PRESETS = (*_ARRAYS, *_FOLDERS)


def list_preset(preset: str, location: Path, cache_dir: Path) -> Listing:
    """List the download at this location."""
    if preset in _ARRAYS:
        download = Download(location)
        identity = (preset, download.identity())
        return list_converted(identity, lambda: _records(preset, download), cache_dir)
    listing = Listing(open_files(location))
    _FOLDERS[preset](listing)
    if not listing.domains:
        raise InputError(f"{location} holds none of {preset}'s domains. Unpack them into it.")
    return listing


def _records(preset: str, download: Download) -> Iterator[Record]:
    try:
        yield from _ARRAYS[preset](download)
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        EOFError,
        pickle.UnpicklingError,
        tarfile.TarError,
    ) as error:
        raise InputError(
            f"{download.location} is not {preset} as published ({error}). Download it again."
        ) from None
