"""The `data.*` settings, and the input that they make a model take."""

import math
from dataclasses import dataclass
from typing import Literal, Protocol, Self

from pydantic import Field, model_validator

from fedwild.data.limits import MAX_IMAGE_SIZE
from fedwild.options import Options

Partition = Literal["domain", "iid", "dirichlet", "classes", "quantity", "attributes"]


@dataclass(frozen=True)
class InputSpec:
    """One example, as a reader gives it, the cache holds it and a model takes it."""

    shape: tuple[int, ...]
    """Height and width, with a volume's depth before them; or a cloud's number of points."""
    channels: int = 3
    dtype: Literal["uint8", "float32"] = "uint8"
    """Values run from 0 to 255 in either."""
    intensity_range: tuple[float, float] | None = None
    """The values in a file that become 0 and 255."""
    spacing: tuple[float, ...] | None = None
    """Millimetres along each axis of `shape`. None: examples are resized, whatever they measure."""

    @property
    def is_points(self) -> bool:
        """Whether the channels are coordinates, in an order of points that means nothing."""
        return len(self.shape) == 1

    @property
    def array_shape(self) -> tuple[int, ...]:
        """The shape of one example's array, in which the channels come last."""
        return *self.shape, self.channels

    @property
    def side(self) -> int:
        """The side of the grid on which a network computes."""
        return math.isqrt(self.shape[0]) if self.is_points else self.shape[-1]


class _Reader(Protocol):
    @property
    def reads_points(self) -> bool: ...


class DataOptions(Options):
    """Which images to use, how to decode them, and how to divide them."""

    path: str | None = Field(
        default=None,
        min_length=1,
        description="A folder, zip or manifest, PRESET:PATH, or hub:NAME. Unset: the demo.",
    )
    holdout: str | None = Field(
        default=None, description="A domain kept out of training and of every choice, and scored."
    )
    ood: str | None = Field(
        default=None,
        min_length=1,
        description="A folder or zip of inputs that should be flagged, scored after a simulation.",
    )
    name: str = Field(
        default="default",
        pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$",
        description="Which of a deployed site's data sets to use.",
    )
    image_size: int = Field(
        default=32, ge=8, le=MAX_IMAGE_SIZE, description="Images are resized to this square."
    )
    intensity_range: tuple[float, float] | None = Field(
        default=None,
        description="The values that become black and white in images deeper than 8 bits. "
        "Unset: a DICOM file's window, else each image's own minimum and maximum.",
    )
    max_damaged: float = Field(
        default=0.05, ge=0, le=1, description="The share of a domain's images that may be damaged."
    )
    val_share: float = Field(
        default=0.1, ge=0, lt=1, description="Carved for validation where no val split is given."
    )
    calibration_share: float = Field(
        default=0.1, ge=0, lt=1, description="Carved for calibrating thresholds."
    )
    test_share: float = Field(
        default=0.2, ge=0, lt=1, description="Carved for testing where no test split is given."
    )
    split_rule: Literal["hashed", "balanced"] = Field(
        default="hashed",
        description="`hashed`: each image or group is placed by itself. `balanced` meets shares "
        "exactly, which no epsilon accounts for; runs of 0.1.0 keep it.",
    )
    sites_per_domain: float = Field(
        default=2,
        ge=1,
        le=10_000,
        description="Simulated sites that share each domain. 2.5 gives four domains ten sites.",
    )
    max_per_site: int | None = Field(
        default=None, ge=1, description="The most training images that a site uses."
    )
    share_per_site: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="A site trains on at most this share of its domain's images outside `test`.",
    )
    labels_per_class: int | None = Field(
        default=None,
        ge=0,
        description="A site uses the labels of this many training images of each class, and has "
        "the rest as unlabelled. Unset: all labels.",
    )
    server_path: str | None = Field(
        default=None,
        min_length=1,
        description="Labelled images on the server, for `semifl` or a workflow of your own.",
    )
    server_labels: int | None = Field(
        default=None,
        ge=1,
        description="Simulation, without `data.server_path`: the server takes this many of each "
        "class from the sites' training images.",
    )
    partition: Partition = Field(
        default="domain", description="How images are assigned to simulated sites."
    )
    seed: int | None = Field(
        default=None,
        ge=0,
        description="Decides the partition, and what a cap keeps. Unset: `seed`.",
    )
    pool: bool = Field(default=False, description="Simulation: all sites' images go to one site.")
    alpha: float = Field(
        default=0.5,
        gt=0,
        description="Concentration of the dirichlet, quantity and attributes partitions. "
        "Smaller is more uneven.",
    )
    classes_per_site: int = Field(
        default=2, ge=1, description="Classes at each site in the classes partition."
    )
    attributes: tuple[str, ...] = Field(
        default=(),
        description="Manifest columns or BDD100K attributes for that partition, outermost first.",
    )

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.val_share + self.calibration_share + self.test_share >= 1:
            raise ValueError(
                "val_share, calibration_share and test_share leave nothing to train on. "
                "Make their sum less than 1"
            )
        if self.intensity_range and self.intensity_range[0] >= self.intensity_range[1]:
            raise ValueError("intensity_range is [black, white], with black below white")
        if (self.partition == "attributes") != bool(self.attributes):
            raise ValueError(
                "partition=attributes and attributes=[COLUMN,...] go together. Set both or neither"
            )
        return self

    @property
    def images_changed_by_one(self) -> int:
        """The most images that enter or leave a site's training split when one is added.

        It may push one out under a cap, and another out of its class's labels.
        """
        if self.split_rule == "balanced":
            return 1  # It has no such bound, and its runs go on with the noise that they had.
        is_capped = self.max_per_site is not None or self.share_per_site is not None
        return 1 + is_capped + (self.labels_per_class is not None)

    def input_spec(self, reader: _Reader) -> InputSpec:
        """Return what that reader makes of each file under these settings."""
        if reader.reads_points:
            return InputSpec((self.image_size**2,))
        return InputSpec((self.image_size,) * 2, intensity_range=self.intensity_range)

    def for_sites(self) -> Self:
        """Return a copy that names no path of the server."""
        return self.model_copy(
            update=dict.fromkeys(["path", "ood", "server_path", "server_labels"])
        )
