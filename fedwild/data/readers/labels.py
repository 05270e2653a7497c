"""Images with one class each, from class folders, manifests, presets or the hub."""

from dataclasses import dataclass
from pathlib import Path

from fedwild.data.listing import Listing
from fedwild.data.readers.contract import Reader
from fedwild.data.sources import list_source


@dataclass(frozen=True)
class LabelledImages(Reader):
    """Classification's reader."""

    layout = "<class>/<image>"
    labels_images = True
    least_classes = 2

    def list(self, source: str | Path, cache_dir: Path, own_domain: str | None = None) -> Listing:
        return list_source(source, cache_dir, own_domain)


LABELLED_IMAGES = LabelledImages()
