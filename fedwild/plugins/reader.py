"""Images whose labels stand for numbers, as a user's task reads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fedwild.data.classes import means_no_label
from fedwild.data.decoding import Decoded
from fedwild.data.files import Files
from fedwild.data.listing import Entry, Listing
from fedwild.data.options import DataOptions
from fedwild.data.reader import Reader
from fedwild.data.sources import list_source
from fedwild.errors import InputError

TARGET = "target"


@dataclass(frozen=True)
class Targets(Reader):
    """Takes every source that classification takes."""

    layout = "<label>/<image>, or a manifest"

    task: str
    convert: Callable[[str], float | Sequence[float]] = field(repr=False, compare=False)

    def list(self, source: str | Path, cache_dir: Path, own_domain: str | None = None) -> Listing:
        listing = list_source(source, cache_dir, own_domain, self.options, "text")
        for domain in listing.domains.values():
            labelled = [each for each in domain.entries if not means_no_label(each.label)]
            domain.entries = [e._replace(label="", details=self._numbers(e)) for e in labelled]
            domain.classes = set()
        return listing

    def decode(
        self, files: Files, entry: Entry, classes: Sequence[str], options: DataOptions
    ) -> Decoded | str:
        if isinstance(decoded := self.decode_input(files, entry.path, options), str):
            return decoded
        return decoded._replace(annotations={TARGET: np.array(entry.details, np.float32)})

    def _numbers(self, entry: Entry) -> tuple[float, ...]:
        try:
            numbers = np.array(self.convert(entry.label), np.float32).reshape(-1)
            if not np.isfinite(numbers).all():
                raise ValueError("it is not finite")
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(
                f"task={self.task} cannot make a target of '{entry.label}', the label of "
                f"{entry.path} ({type(error).__name__}: {error}). Mend the label, or `target`."
            ) from None
        return tuple(numbers.tolist())
