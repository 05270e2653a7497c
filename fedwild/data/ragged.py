"""Named arrays on disk, one set for each row, whose lengths may differ from row to row."""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from fedwild.data.annotations import Annotations
from fedwild.storage import write_json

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
            self._files[name].write(array.tobytes())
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

    def __init__(self, folder: Path) -> None:
        self._arrays: dict[str, tuple[NDArray[np.int64], NDArray[Any]]] = {}
        for name, (dtype, item) in json.loads((folder / INDEX).read_bytes()).items():
            starts = np.load(folder / f"{name}.npy")
            shape = (int(starts[-1]), *item)
            values = np.empty(shape, dtype)
            if values.size:  # An empty file cannot be mapped.
                values = np.asarray(np.memmap(folder / f"{name}.bin", dtype, "r", shape=shape))
            self._arrays[name] = starts, values

    def __getitem__(self, row: int) -> Annotations:
        return {
            name: values[starts[row] : starts[row + 1]]
            for name, (starts, values) in self._arrays.items()
        }
