"""Data that does not come as image files: converted once to a zip with a manifest."""

import csv
import io
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedwild.data.cache import build_once, short_hash
from fedwild.data.files import Archive
from fedwild.data.listing import Listing
from fedwild.data.options import DataOptions
from fedwild.data.sources.manifest import Manifest

FORMAT = 1


class Record(NamedTuple):
    """An image, as pixels or as a file's bytes, with its row of the manifest."""

    image: NDArray[np.uint8] | bytes
    label: str
    domain: str
    split: str = ""
    site: str = ""
    group: str = ""


def list_converted(
    identity: object, records: Callable[[], Iterable[Record]], cache_dir: Path
) -> Listing:
    """List the records, which are read only if nothing of this identity was converted before."""
    folder = cache_dir / "converted" / f"{short_hash(FORMAT, identity):016x}"
    build_once(folder, lambda partial: _write(partial / "images.zip", records()), cache_dir)
    as_written = DataOptions(split_rule="balanced")  # The source has declared what all cells mean.
    return Manifest(Archive(folder / "images.zip"), "manifest.csv", as_written).listing("data")


def _write(path: Path, records: Iterable[Record]) -> None:
    manifest = io.StringIO()
    rows = csv.writer(manifest)
    rows.writerow(["path", *Record._fields[1:]])
    with zipfile.ZipFile(path, "w") as archive:
        for index, (image, *cells) in enumerate(records):
            archive.writestr(f"image-{index}", image if isinstance(image, bytes) else _png(image))
            rows.writerow([f"image-{index}", *cells])
        archive.writestr("manifest.csv", manifest.getvalue())


def _png(pixels: NDArray[np.uint8]) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()
