"""What a plan knows of a site's volumes."""

from typing import NamedTuple, Self

from pydantic import Field, model_validator

from fedwild.options import Options


class Window(Options):
    """A modality whose values have units. They are clipped, and then standardised."""

    low: float
    high: float
    mean: float
    deviation: float = Field(gt=0)

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        return self


class VolumeStatistics(NamedTuple):
    """What a site says of its training volumes."""

    volumes: int
    spacing: tuple[float, ...]
    extent: tuple[float, ...]
    """The median size in millimetres, as `spacing` is the median too."""
    modalities: tuple[str, ...]
    """A code for the name of each, or '' if it has none."""
    windows: tuple[Window | None, ...]
