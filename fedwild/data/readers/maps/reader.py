"""The reader of segmentation and of the other per-pixel tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedwild.data.decoding import Decoded
from fedwild.data.files import Files, Unreadable, is_leftover
from fedwild.data.listing import Entry, Listing
from fedwild.data.options import DataOptions
from fedwild.data.readers.contract import Reader
from fedwild.data.readers.layout import domain_folders, list_domains
from fedwild.data.readers.maps.example import decode_example
from fedwild.data.readers.maps.folders import Placed, is_domain, partners, sort_files
from fedwild.data.readers.maps.listing import Lister
from fedwild.data.readers.maps.targets import IMAGE, SEGMENTATION, TARGETS, roles_to_read
from fedwild.errors import InputError, suggest


@dataclass(frozen=True)
class Maps(Reader):
    """Images with a folder for each target. A target without one is derived, where it can be."""

    targets: tuple[str, ...] = (SEGMENTATION,)

    layout = (
        "[<split>/]images/ with masks/, depth/ and so on beside it, VOC's or Taskonomy's layout"
    )

    def __post_init__(self) -> None:
        for name in self.targets:
            if name not in TARGETS:
                raise InputError(f"There is no target '{name}'. {suggest(name, TARGETS)}")

    @property
    def least_classes(self) -> int:
        return 2 if SEGMENTATION in self.targets else 0

    def recognises(self, files: Files, paths: Sequence[str]) -> bool:
        visible = [path for path in paths if not path.endswith("/") and not is_leftover(path)]
        domains = domain_folders(visible, is_domain)
        return any(self._suffices(sort_files(files, *domain)) for domain in domains.items())

    def list(self, source: str | Path, cache_dir: Path, own_domain: str | None = None) -> Listing:
        lister = Lister(self.targets)
        try:
            listing = list_domains(source, own_domain, self.layout, is_domain, lister.fill)
        except InputError:
            lister.refuse_lacking()
            raise
        lister.finish(listing, cache_dir)
        return listing

    def decode(
        self, files: Files, entry: Entry, classes: Sequence[str], options: DataOptions
    ) -> Decoded | str:
        try:
            return decode_example(files, entry, self.targets, classes, options)
        except Unreadable as error:
            return str(error)

    def _suffices(self, by_role: Mapping[str, Sequence[Placed]]) -> bool:
        images = by_role.get(IMAGE, ())
        needed = roles_to_read(self.targets, by_role)
        return bool(images) and all(any(partners(images, by_role.get(r, ()))) for r in needed)
