"""A user's plain torch `Dataset`, from a plug-in.

It gives `(image, label)`, perhaps followed by `domain`, `split`, `site` and `group`, or a dict with
those keys. An image is a PIL image, a tensor, an array or a path, and a label of -1 means none. The
items are read once and cached, so leave out random and normalising transforms. With
`data.path=NAME:ARGUMENT`, the class is given `ARGUMENT`.
"""

import io
from collections.abc import Iterator, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fedwild.data.arrays import as_image
from fedwild.data.classes import UNLABELLED
from fedwild.data.listing import Listing
from fedwild.data.sources.conversion import Record, list_converted
from fedwild.discovery import DATA_SOURCES, code_of, load_part
from fedwild.errors import InputError

FIELDS = ("image", "label", "domain", "split", "site", "group")


def list_dataset(name: str, argument: str, cache_dir: Path) -> Listing:
    """List `NAME:[ARGUMENT]`. It is read again when its code or its files change."""
    identity = (name, argument, code_of(DATA_SOURCES, name), _stamps(argument))
    return list_converted(identity, partial(_records, name, argument), cache_dir)


def _stamps(argument: str) -> list[tuple[str, int, int]]:
    if not (argument and (root := Path(argument)).exists()):
        return []
    files = [each for each in [root, *sorted(root.rglob("*"))] if each.is_file()]
    return [(str(each), each.stat().st_size, each.stat().st_mtime_ns) for each in files]


def _records(name: str, argument: str) -> Iterator[Record]:
    index = None
    try:
        dataset = load_part(DATA_SOURCES, name, "data source")(*[argument] * bool(argument))
        is_indexed = hasattr(dataset, "__len__") and not hasattr(dataset, "__iter__")
        index = 0
        for item in map(dataset.__getitem__, range(len(dataset))) if is_indexed else dataset:
            yield _record(item, getattr(dataset, "classes", None), name)
            index += 1
    except Exception as error:  # It is the user's code.
        place = "cannot be made" if index is None else f"failed at item {index}"
        raise InputError(
            f"The data set '{name}' {place}: {type(error).__name__}: {error}"
        ) from None
    if not index:
        raise InputError(f"The data set '{name}' is empty. Check what follows '{name}:'.")


def _record(item: Any, classes: Any, name: str) -> Record:
    if not isinstance(item, Mapping):
        item = dict(zip(FIELDS, item if isinstance(item, tuple | list) else [item], strict=False))
    label, domain, *rest = (_plain(item.get(field)) for field in FIELDS[1:])
    if label is None or (isinstance(label, int) and label < 0):
        label = UNLABELLED
    elif classes and isinstance(label, int):
        label = classes[label]
    cells = ("" if each is None else str(each) for each in rest)
    return Record(
        _file_of(item["image"]), str(label), name if domain is None else str(domain), *cells
    )


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value


def _file_of(image: Any) -> bytes:
    if isinstance(image, str | PathLike):
        return Path(image).read_bytes()
    if hasattr(image, "movedim"):  # A tensor, whose channels come first.
        image = (image.movedim(0, -1) if image.ndim == 3 else image).numpy(force=True)
    picture, file = (
        image if isinstance(image, Image.Image) else as_image(np.asarray(image)),
        io.BytesIO(),
    )
    picture.save(file, "PNG" if picture.mode in ("L", "RGB") else "TIFF")
    return file.getvalue()
