"""Images with their findings, from a table. A class folder is read as one finding."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedwild.data.classes import class_key, distinct_names, means_no_label
from fedwild.data.decoding import Decoded
from fedwild.data.files import Files
from fedwild.data.listing import Entry, Listing
from fedwild.data.options import DataOptions
from fedwild.data.reader import Reader
from fedwild.data.sources import list_source
from fedwild.data.sources.targets import Findings, means_no_finding


@dataclass(frozen=True)
class ImagesWithFindings(Reader):
    """A domain's classes are the findings that its rows say anything about."""

    layout = "a table with joined labels, or with a column for each finding"
    describes_whole_images = decodes_in_threads = True
    least_classes = 1

    def list(self, source: str | Path, cache_dir: Path, own_domain: str | None = None) -> Listing:
        listing = list_source(source, cache_dir, own_domain, self.options, "findings")
        for domain in listing.domains.values():
            entries = [_with_findings(e) for e in domain.entries if not means_no_label(e.label)]
            named = (n for e in entries for n in (*e.details.present, *(e.details.absent or ())))
            domain.entries, domain.classes = entries, set(distinct_names(named))
        return listing

    def decode(
        self, files: Files, entry: Entry, classes: Sequence[str], options: DataOptions
    ) -> Decoded | str:
        if isinstance(image := self.decode_input(files, entry.path, options), str):
            return image
        keys, (present, absent) = [*map(class_key, classes)], entry.details

        def indices(names: Sequence[str]) -> NDArray[np.int16]:
            return np.array(sorted({keys.index(class_key(name)) for name in names}), np.int16)

        annotations = {"finding_classes": indices(present), "absent_classes": indices(absent or ())}
        return image._replace(annotations=annotations | {"lists_all": np.array([absent is None])})


def _with_findings(entry: Entry) -> Entry:
    if entry.details is not None:
        return entry
    present = () if means_no_finding(entry.label) else (entry.label,)
    return entry._replace(label="", details=Findings(present))
