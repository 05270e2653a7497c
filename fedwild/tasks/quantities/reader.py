"""Images with a number each, from a table or from folders that are named by numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedwild.data.classes import means_no_label
from fedwild.data.decoding import Decoded
from fedwild.data.files import Files
from fedwild.data.listing import Entry, Listing
from fedwild.data.options import DataOptions
from fedwild.data.reader import Reader
from fedwild.data.sources import list_source
from fedwild.data.sources.targets import as_number
from fedwild.errors import InputError


@dataclass(frozen=True)
class ImagesWithNumbers(Reader):
    """An image whose number is blank is left out."""

    layout = "a table with a column of numbers, or <number>/<image>"
    describes_whole_images = decodes_in_threads = True

    def list(self, source: str | Path, cache_dir: Path, own_domain: str | None = None) -> Listing:
        listing = list_source(source, cache_dir, own_domain, self.options, "number")
        for domain in listing.domains.values():
            entries = [_with_number(e) for e in domain.entries if not means_no_label(e.label)]
            domain.entries, domain.classes = entries, set()
        return listing

    def decode(
        self, files: Files, entry: Entry, classes: Sequence[str], options: DataOptions
    ) -> Decoded | str:
        if isinstance(image := self.decode_input(files, entry.path, options), str):
            return image
        return image._replace(annotations={"value": np.array([entry.details], np.float64)})


def _with_number(entry: Entry) -> Entry:
    if entry.details is not None:
        return entry
    if (number := as_number(entry.label)) is None:
        raise InputError(
            f"task=regression needs a number for each image, and {entry.path} has '{entry.label}'. "
            "Add a manifest.csv with the columns path and value."
        )
    return entry._replace(label="", details=number)
