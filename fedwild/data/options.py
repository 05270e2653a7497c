"""The `data.*` settings, and the input that they make a model take."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, Protocol, Self

from pydantic import Field, PositiveInt, model_validator

from fedwild.data.limits import MAX_BANDS, MAX_IMAGE_SIZE
from fedwild.options import Options

Partition = Literal["domain", "iid", "dirichlet", "classes", "quantity", "attributes"]
ValueType = Literal["uint8", "float32"]
Intensity = Literal["calibrated", "per_file"]
OF_TABLES = (
    *("path_column", "label_column", "domain_column", "split_column"),
    *("label_values", "split_values", "group_by"),
)
"""The settings that say how a table is read."""


@dataclass(frozen=True)
class InputSpec:
    """One example, as a reader gives it, the cache holds it and a model takes it."""

    shape: tuple[int, ...]
    """Height and width; the three sides of a volume's patch; or a cloud's number of points."""
    channels: int = 3
    dtype: ValueType = "uint8"
    """An image's values run from 0 to 255 in either."""
    bands: tuple[int, ...] | None = None
    """The bands of a file that fill the channels, counted from 1. None: its grey or its colours."""
    intensity: Intensity = "calibrated"
    intensity_range: tuple[float, float] | None = None
    """The values in a file that become 0 and 255, in place of that rule."""
    keeps_aspect: bool = False
    """An image is centred on black, and not stretched."""
    spacing: tuple[float, ...] | None = None
    """Millimetres along each axis of `shape`. None: examples are resized, whatever they measure."""

    @property
    def is_points(self) -> bool:
        """Whether the channels are coordinates, in an order of points that means nothing."""
        return len(self.shape) == 1

    @property
    def is_volume(self) -> bool:
        """Whether it is a patch of a 3D scan."""
        return len(self.shape) == 3

    @property
    def array_shape(self) -> tuple[int, ...]:
        """The shape of one example's array, in which the channels come last."""
        return *self.shape, self.channels

    @cached_property
    def side(self) -> int:
        """The side of the grid on which a network computes."""
        return math.isqrt(self.shape[0]) if self.is_points else self.shape[-1]


class _Reader(Protocol):
    @property
    def reads_points(self) -> bool: ...

    @property
    def labels_images(self) -> bool: ...

    @property
    def describes_whole_images(self) -> bool: ...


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
        default=32, ge=8, le=MAX_IMAGE_SIZE, description="Images are fitted into this square."
    )
    aspect: Literal["keep", "stretch"] = Field(
        default="keep",
        description="Where labels are about the whole image, `keep` centres it on black in its own "
        "proportions. Other tasks always stretch it, with its annotations.",
    )
    bands: tuple[PositiveInt, ...] | None = Field(
        default=None,
        min_length=1,
        max_length=MAX_BANDS,
        description="The bands that the model takes, counted from 1, such as [4,3,2]. Needed for "
        "files that are neither grey nor colour.",
    )
    dtype: ValueType = Field(
        default="uint8",
        description="`float32` keeps more than 256 levels of deep images, in a cache of four times "
        "the size.",
    )
    intensity: Intensity = Field(
        default="calibrated",
        description="`calibrated`: values with units have one scale, and no-data is black. "
        "`per_file`: each file's window or own range, which runs of 0.1.0 keep.",
    )
    intensity_range: tuple[float, float] | None = Field(
        default=None,
        description="The values that become black and white in images deeper than 8 bits. "
        "Unset: as `data.intensity` says.",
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
        "the rest as unlabelled. An image of boxes or masks counts under its rarest class. Unset: "
        "all labels.",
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
    path_column: str | None = Field(
        default=None,
        description="A table's column of files or ids, or a pattern of columns such as "
        "`images/{case}_{view}`. Unset: told from its title.",
    )
    label_column: str | None = Field(
        default=None,
        description="A table's column of labels, or its columns of findings as `[a,b]`. Unset: "
        "told from the titles.",
    )
    domain_column: str | None = Field(
        default=None, description="A table's column of domains, or `none`. Unset: `domain`."
    )
    split_column: str | None = Field(
        default=None,
        description="A table's column of splits, or `none`. Unset: the one that holds split names.",
    )
    label_values: tuple[Annotated[str, Field(pattern=r"^.+:.+$")], ...] = Field(
        default=(),
        description="What cells of the label column mean, as in `[-1:none,blank:0]`. "
        "`none` leaves the row out.",
    )
    split_values: tuple[Annotated[str, Field(pattern=r"^.+:(train|val|test|none)$")], ...] = Field(
        default=(),
        description="What cells of the split column mean, as in `[0:train,1:val,2:test]`.",
    )
    group_by: str | None = Field(
        default=None,
        description="A table's column of patients or the like, or `none` for no groups. Unset: "
        "found in the table, in DICOM files and in file names.",
    )
    near_duplicates: bool = Field(
        default=True,
        description="Keep near-duplicates in one split. Always off with `dp_sgd` or "
        "`dp_statistics`, whose epsilon needs each image to be placed by itself.",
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

    @property
    def checks_layout(self) -> bool:
        """Whether groups, splits and masks are looked for. Runs of 0.1.0 read on as they began."""
        return self.split_rule != "balanced"

    def input_spec(self, reader: _Reader | None = None) -> InputSpec:
        """Return what that reader makes of each file. Without one, images are stretched."""
        if reader and reader.reads_points:
            return InputSpec((self.image_size**2,))
        is_whole = reader is not None and (reader.labels_images or reader.describes_whole_images)
        return InputSpec(
            (self.image_size,) * 2,
            channels=max(3, len(self.bands or ())),
            dtype=self.dtype,
            bands=self.bands,
            intensity=self.intensity,
            intensity_range=self.intensity_range,
            keeps_aspect=self.aspect == "keep" and is_whole,
        )

    def for_sites(self) -> Self:
        """Return a copy that names no path of the server."""
        return self.model_copy(
            update=dict.fromkeys(["path", "ood", "server_path", "server_labels"])
        )
