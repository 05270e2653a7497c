"""Decoded images on disk, memory-mapped. A file is decoded again only when it has changed.

Each image is decoded once, into `3 × image_size²` bytes of a memory-mapped file, and only a batch
is loaded at a time. The cache is in `$FEDWILD_CACHE`, or else `$XDG_CACHE_HOME/fedwild`, or else
`~/.cache/fedwild`. A deployed site keeps its own in `STATE_DIR/cache`.
"""

import hashlib
import json
import math
import mmap
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, cast

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from fedwild import cache_folder
from fedwild.data.annotations import AT_FILE_SIZE, OF_EVERY_VOXEL, Annotations, classes_present
from fedwild.data.decoding import THUMBNAIL, Decoded, decoding_settings
from fedwild.data.files import Files
from fedwild.data.listing import Entry
from fedwild.data.options import DataOptions, InputSpec
from fedwild.data.raster import REMARKS
from fedwild.data.reader import Reader
from fedwild.errors import TOO_LARGE_TO_DECODE, FedWildError, FileExceedsMemory
from fedwild.progress import tracked
from fedwild.storage import private_folder, write_json

INDEX = "ragged.json"


class RaggedWriter(ExitStack):
    """Writes rows as they come, so that memory does not grow with their number."""

    def __init__(self, folder: Path, rows: int) -> None:
        super().__init__()
        self._folder, self._rows = folder, rows
        self._files: dict[str, BinaryIO] = {}
        self._lengths: dict[str, NDArray[np.int64]] = {}
        self._layouts: dict[str, tuple[str, tuple[int, ...]]] = {}

    def add(self, row: int, arrays: Annotations) -> None:
        """Write the next row's arrays. Rows that are skipped have empty ones."""
        for name, array in arrays.items():
            if name not in self._files:
                self._files[name] = self.enter_context((self._folder / f"{name}.bin").open("wb"))
                self._lengths[name] = np.zeros(self._rows + 1, np.int64)
                self._layouts[name] = array.dtype.str, array.shape[1:]
            if self._layouts[name] != (array.dtype.str, array.shape[1:]):
                raise TypeError(f"'{name}' changes its type or shape from image to image")
            self._files[name].write(np.ascontiguousarray(array).data)
            self._lengths[name][row + 1] = len(array)

    def finish(self) -> None:
        """Make what was written readable."""
        for name, file in self._files.items():
            file.flush()
            os.fsync(file.fileno())
            np.save(self._folder / f"{name}.npy", self._lengths[name].cumsum())
        write_json(self._folder / INDEX, self._layouts)


class Ragged:
    """What a `RaggedWriter` wrote, memory-mapped."""

    _last_read: ClassVar[list[mmap.mmap]] = []

    def __init__(self, folder: Path) -> None:
        self._arrays: dict[str, tuple[NDArray[np.int64], NDArray[Any]]] = {}
        self._volumes: list[mmap.mmap] = []
        for name, (dtype, item) in json.loads((folder / INDEX).read_bytes()).items():
            starts = np.load(folder / f"{name}.npy")
            shape = (int(starts[-1]), *item)
            values = np.empty(shape, dtype)
            if values.size:  # An empty file cannot be mapped.
                mapped = np.memmap(folder / f"{name}.bin", dtype, "r", shape=shape)
                values = np.asarray(mapped)
                if name in OF_EVERY_VOXEL and hasattr(mmap, "MADV_DONTNEED"):
                    self._volumes.append(cast(mmap.mmap, mapped.base))
            self._arrays[name] = starts, values

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def __getitem__(self, row: int) -> Annotations:
        if self._volumes:
            # Or the process would come to hold every volume that it has ever read.
            for mapped in Ragged._last_read:
                mapped.madvise(mmap.MADV_DONTNEED)
            Ragged._last_read = self._volumes
        return {
            name: values[starts[row] : starts[row + 1]]
            for name, (starts, values) in self._arrays.items()
        }


FORMAT = 5  # Raise it when the files' layout or the decoding changes.
MOST_BYTES_HELD = 2**25
PRESENT = "present"
"""Kept beside an image's annotations: the classes that occur in them."""
_FACTS = np.dtype(
    [
        ("key", "<u8"),
        ("annotations_digest", "<u8"),
        ("digest", "<u8"),
        ("width", "<u4"),
        ("height", "<u4"),
        ("constant", "?"),
        ("several_frames", "?"),
        ("thumbnail", "u1", THUMBNAIL),
        ("patient", "S64"),
        ("study", "S64"),
        *((remark, "?") for remark in REMARKS),
    ]
)
_DECODED_FACTS = [name for name in _FACTS.names or () if name in Decoded._fields]


@dataclass(frozen=True)
class CachedImages:
    """One row for each file that was asked for. A damaged file's row is black."""

    pixels: NDArray[np.uint8]
    facts: NDArray[np.void]
    problems: dict[int, str]
    faults: dict[int, list[str]]
    ragged: Ragged

    def pixels_of(self, rows: NDArray[np.int64]) -> NDArray[np.uint8]:
        """Return a new array of these files' pixels."""
        pixels = self.pixels[rows]
        if self.pixels.nbytes > MOST_BYTES_HELD and hasattr(mmap, "MADV_DONTNEED"):
            # Or the process would come to hold every image that it has ever read.
            cast(Any, self.pixels.base).base.madvise(mmap.MADV_DONTNEED)
        return pixels

    def annotations(self, index: int) -> Annotations:
        """Return that file's annotations, which must not be changed."""
        return {name: each for name, each in self.ragged[index].items() if name != PRESENT}

    def row(self, index: int) -> Decoded | str:
        """Return what decoding that file gave."""
        if index in self.problems:
            return self.problems[index]
        facts = dict(zip(_FACTS.names or (), self.facts[index].tolist(), strict=True))
        return Decoded(
            pixels=self.pixels[index],
            annotations=self.annotations(index),
            faults=tuple(self.faults.get(index, ())),
            remarks=tuple(remark for remark in REMARKS if facts[remark]),
            **{name: facts[name] for name in _DECODED_FACTS},
        )


def cache_root() -> Path:
    """Return $FEDWILD_CACHE, or else FedWild's folder in the user's cache."""
    if chosen := os.environ.get("FEDWILD_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedwild"


def short_hash(*parts: object) -> int:
    """Return 64 bits that depend on these plain values alone, in any process."""
    return int.from_bytes(hashlib.sha256(ascii(parts).encode()).digest()[:8])


def build_once(folder: Path, fill: Callable[[Path], None], root: Path | None = None) -> Path:
    """Return the folder, which the first caller fills and no caller sees half filled.

    Give the `root` of the cache that it lies in, if it does.
    """
    with _locked(folder, root):
        if not folder.is_dir():
            _replace_folder(folder, fill, root)
    return folder


def cached_images(
    files: Files,
    domain: str,
    entries: Sequence[Entry],
    classes: Sequence[str],
    reader: Reader,
    options: DataOptions,
    cache_dir: Path,
) -> CachedImages:
    """Return the decoded entries, decoding only those that the cache lacks."""
    spec = options.input_spec(reader)
    settings = (FORMAT, decoding_settings(spec), reader)
    folder = cache_dir / "images" / f"{short_hash(str(files.location), domain, settings):016x}"
    indexed = 0 if reader.labels_images else short_hash(*classes)
    keys = np.fromiter((_key(files, entry, indexed) for entry in entries), np.uint64)

    def decoded(entry: Entry) -> Decoded | str:
        try:
            return reader.decode(files, entry, classes, options)
        except MemoryError:
            # As one of the file's problems, it would make a run's images depend on the machine.
            file = files.location / entry.path
            raise FileExceedsMemory(f"{file} is {TOO_LARGE_TO_DECODE}.") from None

    with _locked(folder, cache_dir):
        old = _load(folder, spec)
        if old is not None and np.array_equal(old.facts["key"], keys):
            return old
        _check_space(folder.parent, len(entries), spec)
        known = {key: row for row, key in enumerate(old.facts["key"].tolist())} if old else {}
        new = [entry for entry, key in zip(entries, keys.tolist(), strict=True) if key not in known]
        fresh = tracked(reader.each_decoded(decoded, new), len(new), "reading")
        rows = (
            old.row(known[key]) if old and key in known else next(fresh) for key in keys.tolist()
        )
        with closing(fresh):
            _replace_folder(folder, lambda partial: _write(partial, rows, keys, spec), cache_dir)
        return _read(folder, spec)


def _key(files: Files, entry: Entry, classes: int) -> int:
    stamps = [(path, files.stamp(path)) for path in (entry.path, *entry.companions)]
    return short_hash(stamps, entry.details, classes)


@contextmanager
def _locked(folder: Path, root: Path | None) -> Iterator[None]:
    try:
        if root:
            cache_folder.use(root, folder)
        with FileLock(f"{folder}.lock", mode=0o600):
            yield
    except OSError as error:
        raise FedWildError(
            f"Cannot build the image cache in {folder.parent}: {error}. "
            "Free some space, or set FEDWILD_CACHE to a folder that can be written."
        ) from error


def _check_space(folder: Path, count: int, spec: InputSpec) -> None:
    needed = count * math.prod(spec.array_shape) * np.dtype(spec.dtype).itemsize
    size, free = spec.side, shutil.disk_usage(folder).free
    if needed > free:
        raise FedWildError(
            f"{count:,} images of {size} px need {needed / 1e9:.1f} GB in {folder}, which has "
            f"{free / 1e9:.1f} GB free. Lower data.image_size, or set FEDWILD_CACHE elsewhere."
        )


def _replace_folder(folder: Path, fill: Callable[[Path], None], root: Path | None) -> None:
    partial = folder.with_name(folder.name + cache_folder.PARTIAL)
    shutil.rmtree(partial, ignore_errors=True)
    try:
        with private_folder(partial):
            fill(partial)
        shutil.rmtree(folder, ignore_errors=True)  # Files that are mapped stay readable.
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    if root:
        cache_folder.note_growth(root, sum(each.stat().st_size for each in folder.rglob("*")))


def _write(
    folder: Path, rows: Iterator[Decoded | str], keys: NDArray[np.uint64], spec: InputSpec
) -> None:
    facts = np.zeros(len(keys), _FACTS)
    problems, faults = {}, {}
    with (folder / "pixels.u8").open("wb") as file, RaggedWriter(folder, len(keys)) as ragged:
        for index, row in enumerate(rows):
            if isinstance(row, str):
                problems[index] = row
                row = Decoded(np.zeros(spec.array_shape, spec.dtype), 0, 0, 0, False, False)
            file.write(row.pixels.astype(spec.dtype, copy=False).tobytes())
            facts[index] = (
                keys[index],
                _digest(row.annotations),
                *(getattr(row, name) for name in _DECODED_FACTS),
                *(remark in row.remarks for remark in REMARKS),
            )
            if annotations := row.annotations:
                ragged.add(index, annotations | {PRESENT: classes_present(annotations)})
            if row.faults:
                faults[index] = row.faults
        file.flush()
        os.fsync(file.fileno())
        ragged.finish()
    np.save(folder / "facts.npy", facts)
    write_json(folder / "index.json", {"format": FORMAT, "problems": problems, "faults": faults})


def _digest(annotations: Annotations) -> int:
    # `crowds` covers what is difficult, and stored runs hold digests without it.
    names = sorted(annotations.keys() - {"difficult"} - AT_FILE_SIZE)
    digest = hashlib.sha256()
    for name in names:
        digest.update(np.ascontiguousarray(annotations[name]).data)
    has_content = any(annotations[name].size for name in names)
    return int.from_bytes(digest.digest()[:8]) if has_content else 0


def _read(folder: Path, spec: InputSpec) -> CachedImages:
    index = json.loads((folder / "index.json").read_bytes())
    problems, faults = (
        {int(row): text for row, text in index[kind].items()} for kind in ("problems", "faults")
    )
    facts = np.load(folder / "facts.npy")
    pixels = np.memmap(folder / "pixels.u8", spec.dtype, "r", shape=(len(facts), *spec.array_shape))
    return CachedImages(np.asarray(pixels), facts, problems, faults, Ragged(folder))


def _load(folder: Path, spec: InputSpec) -> CachedImages | None:
    try:
        return _read(folder, spec)
    except (OSError, ValueError, EOFError, KeyError):
        return None  # Absent, or damaged since it was written: build it again.
