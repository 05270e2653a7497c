"""A run's `samples.json`: the report's pictures, so that the page can be made again."""

import json
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

from fedwild.errors import InputError
from fedwild.runs.folder import FORMAT, require_format
from fedwild.storage import write_json

Jpeg = Annotated[str, Field(pattern=r"^/9j/[A-Za-z0-9+/]+={0,2}$")]
"""A JPEG file in base64."""


class Samples(BaseModel):
    """Some images of each domain, each drawn in every way that `captions` names."""

    captions: list[list[str]]
    domains: dict[str, list[list[Jpeg]]]

    @model_validator(mode="after")
    def _complete(self) -> Self:
        pictures = sum(map(len, self.captions))
        if any(len(image) != pictures for images in self.domains.values() for image in images):
            raise ValueError("An image lacks a picture")
        return self


def save_samples(path: Path, samples: Samples) -> None:
    """Write the file."""
    write_json(path, {"format": FORMAT, **samples.model_dump()})


def load_samples(path: Path) -> Samples:
    """Read the file, or raise InputError."""
    try:
        document = json.loads(path.read_bytes())
        require_format(document["format"], path)
        return Samples.model_validate(document)
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is damaged. Restore it from a copy, or add --no-samples."
        ) from None
