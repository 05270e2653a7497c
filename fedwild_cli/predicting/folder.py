"""The folder of `fedwild predict --out`: pictures, raw results, and a list of whose they are."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedwild.data.classes import class_key, tidy_name
from fedwild.errors import FedWildError, InputError
from fedwild.runs.describers.contract import Answer, Describer
from fedwild.runs.predictions import Prediction

LONGEST_NAME_BYTES = 200


class ResultFolder:
    """All of an input's files have one name, which no other input's have."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self._uses: Counter[str] = Counter()
        with self._explaining_failure():
            if self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
                fault = "is not empty" if self.path.is_dir() else "is a file"
                raise InputError(f"{self.path} {fault}. Give --out a new or empty folder.")

    def begin(self, classes: Sequence[str]) -> None:
        """Make the folder, with the class of each of a mask's values on a line of its own."""
        with self._explaining_failure():
            self.path.mkdir(parents=True, exist_ok=True)
            if classes:
                with (self.path / "classes.txt").open("x", encoding="utf-8") as file:
                    file.writelines(f"{name}\n" for name in classes)

    def add(
        self,
        prediction: Prediction,
        answer: Answer,
        image: Image.Image,
        describers: Sequence[Describer],
    ) -> None:
        """Write one input's files, then its line in `predictions.jsonl`."""
        name, written = self._free_name(prediction["path"]), []
        with self._explaining_failure():
            for each in describers:
                if (picture := each.picture(image, answer)) is not None:
                    written.append(self._save(f"pictures/{each.name}/{name}", picture))
                for folder, content in each.files(answer).items():
                    written.append(self._save(f"{folder}/{name}", content))
            with (self.path / "predictions.jsonl").open("a") as file:
                print(json.dumps(prediction | {"files": written}), file=file)

    def _free_name(self, path: str) -> str:
        """Names that differ only in case or Unicode form are one name on some disks."""
        stem = re.sub(r"[^\w .+-]", "_", tidy_name(PurePath(path).stem)).strip(" .")
        stem = stem.encode()[:LONGEST_NAME_BYTES].decode(errors="ignore") or "_"
        self._uses[key := class_key(stem)] += 1
        # No stem has a tilde, so a numbered name cannot be another input's own.
        return stem if self._uses[key] == 1 else f"{stem}~{self._uses[key]}"

    def _save(self, name: str, content: Image.Image | NDArray[Any]) -> str:
        name += ".png" if isinstance(content, Image.Image) else ".npy"
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.path / name).open("xb") as file:
            if isinstance(content, Image.Image):
                content.save(file, "PNG", compress_level=1)
            else:
                np.save(file, content)
        return name

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FedWildError(
                f"Cannot write to {self.path}: {error.strerror or error}. Mend that, and give "
                "--out a new or empty folder."
            ) from None
