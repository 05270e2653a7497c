"""Which values each mask holds. The answers are kept on disk, so a mask is read only once."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedwild import cache_folder
from fedwild.data.cache import short_hash
from fedwild.data.files import Files, Unreadable
from fedwild.data.readers.maps.codes import Codes, codes_of, colour_codes
from fedwild.data.readers.maps.stored import read_stored
from fedwild.storage import write_atomically

_FORMAT = 2
_MOST_SCATTERED = 12
"""A mask with more values than this that fill no patch has blurred edges."""
_LEAST_BLEND = 48
"""Lower values are not counted in that: they are as likely the indices of small objects."""
_LEAST_INNER_SHARE = 0.1


class ValueCounts(NamedTuple):
    """What one mask holds."""

    patches: list[tuple[int, int]]
    """Each code that fills a patch of 3 x 3, and its number of pixels."""
    scattered: list[tuple[int, int]]
    """Likewise the commonest of the other codes."""
    pixels: int
    blurred: bool
    palette: list[tuple[int, int]]
    """Each index that is used, and the code of its colour."""


def take_census(
    files: Files, domain: str, paths: Sequence[str], cache_dir: Path, by_colour: bool = False
) -> list[ValueCounts]:
    """Return the counts of values for each mask that can be read."""
    name = short_hash(_FORMAT, str(files.location), domain, by_colour)
    record = cache_dir / "mask-values" / f"{name:016x}.json"
    keys = {f"{short_hash(path, files.stamp(path)):x}": path for path in paths}
    old = _load(record)
    new = {
        key: old[key] if key in old else _value_counts(files, path, by_colour)
        for key, path in keys.items()
    }
    if new.keys() != old.keys():
        with suppress(OSError):  # The image cache, which comes next, explains a full disk.
            cache_folder.use(cache_dir, record)
            write_atomically(record, json.dumps(new).encode(), mode=0o600)
    return [value_counts for value_counts in new.values() if value_counts]


def palettes_disagree(all_counts: Sequence[ValueCounts]) -> bool:
    """Say whether one index has several colours, as when an optimiser renumbers each file."""
    pairs = {
        (index, colour) for value_counts in all_counts for index, colour in value_counts.palette
    }
    return len(pairs) > len({index for index, _ in pairs})


def _load(record: Path) -> dict[str, ValueCounts | None]:
    try:
        return {
            key: row and ValueCounts(*row) for key, row in json.loads(record.read_bytes()).items()
        }
    except (OSError, ValueError, TypeError, AttributeError):
        return {}  # Absent, or damaged since it was written: count again.


def _value_counts(files: Files, path: str, by_colour: bool) -> ValueCounts | None:
    try:
        mask = read_stored(files, path)
        codes = codes_of(mask, by_colour)
    except Unreadable:
        return None  # Decoding meets the same problem, and reports it.
    values, counts = np.unique(codes[codes >= 0], return_counts=True)
    inner = dict(zip(*np.unique(_inner_codes(codes), return_counts=True), strict=True))
    blends = np.setdiff1d(values[values >= _LEAST_BLEND], list(inner))
    blurred = mask.lossy or len(blends) > _MOST_SCATTERED
    # Noise fills a patch here and there by chance, but lies mostly outside them.
    least = _LEAST_INNER_SHARE if blurred else 0
    patches: list[tuple[int, int]] = []
    scattered: list[tuple[int, int]] = []
    for row in np.argsort(-counts, kind="stable"):
        filled = inner.get(values[row], 0) > least * counts[row]
        (patches if filled else scattered).append((int(values[row]), int(counts[row])))
    palette = []
    if mask.palette is not None:
        used = np.unique(mask.values)
        palette = list(zip(used.tolist(), colour_codes(mask.palette[used]).tolist(), strict=True))
    return ValueCounts(patches, scattered[: 4 * _MOST_SCATTERED], codes.size, blurred, palette)


def _inner_codes(codes: Codes) -> Codes:
    """Return the code of each pixel whose eight neighbours have it too."""
    across = (codes[:, :-2] == codes[:, 1:-1]) & (codes[:, 2:] == codes[:, 1:-1])
    middle = codes[:, 1:-1]
    down = (middle[:-2] == middle[1:-1]) & (middle[2:] == middle[1:-1])
    return middle[1:-1][across[:-2] & across[1:-1] & across[2:] & down]
