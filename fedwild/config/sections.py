"""The groups of settings that every run has. Their defaults are stated here alone."""

import math
from pathlib import PurePath
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from fedwild.levels import FULL_LEVEL, PRUNING_RATIOS, Level
from fedwild.options import Options

WITHOUT_MAPS = ("hog", "mlp", "pointnet")
"""They keep no places in an image."""
OF_VOLUMES = ("unet3d", "unet3d_encoder")
"""They build their own backbone, which follows the run's patch."""
OF_ONE_SIZE = ("mlp",)
"""They take images only of the size that they were built for."""


MIN_IMAGES = 10
"""The fewest images that anything is computed from, unless a site's policy says otherwise."""
PRETRAINED = "pretrained"
CONVOLUTIONAL_ENCODER = "timm/resnet18.a1_in1k"
LIGHT_ARCHITECTURE, LIGHT_SIDE = "mobilenetv3_large_100", 224
LIGHT_ENCODER = f"timm/{LIGHT_ARCHITECTURE}.ra_in1k"
"""It has a fifth of DINOv2-small's weights, as level 5 allows, and a twentieth of its work."""


class ResolvedEncoder(Options):
    """A pretrained encoder as the server found it. Sites build it from this, and read no path."""

    source: str
    architecture: str = Field(pattern=r"^\w+$")
    arguments: tuple[tuple[str, bool | int | float], ...]
    image_size: PositiveInt
    features: PositiveInt
    joins_patches: bool = False
    in_stripes: bool = False
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    digest: str = Field(pattern=r"^[0-9a-f]{64}$")


class ModelOptions(Options):
    """`model.*`"""

    name: str = Field(default="small_cnn", description="Set by `model=NAME`.")
    backbone: str | None = Field(
        default=None,
        description="The encoder inside a detector, a U-Net or the like: a classifier's name, or "
        "`pretrained`. `model=NAME` sets one that suits it.",
    )
    width: float = Field(default=1.0, gt=0, le=16, description="Scales every layer's channels.")
    neck: PositiveInt | None = Field(
        default=128, description="The size of the latent space that all sites share. null: no neck."
    )
    norm: Literal["batch", "group"] = Field(default="batch", description="The normalisation.")
    keeps_own_norm: bool = Field(
        default=False,
        description="A plug-in keeps its own normalisation under `model.norm=group`, as in runs "
        "of 0.1.0.",
    )
    level: Level = Field(
        default=FULL_LEVEL, description="The model is the slice that devices of this level hold."
    )
    prunes: Literal["all", "inner"] = Field(
        default="all",
        description="Which channels a slice loses. `inner` spares those that shortcuts add up, "
        "where the others suffice, which keeps more of what a pretrained encoder knows.",
    )
    encoder: str = Field(
        default="facebook/dinov2-small",
        min_length=1,
        description="`model=pretrained`: a timm or DINOv2 model's name on the Hugging Face hub, "
        "or a folder with its `config.json` and `model.safetensors`. "
        f"`model.backbone=pretrained` makes the default `{CONVOLUTIONAL_ENCODER}`.",
    )
    frozen: bool = Field(
        default=True,
        description="`model=pretrained`: train only the layers after the encoder. "
        "`model.backbone=pretrained` makes the default false, and there true trains a decoder "
        "on the encoder's patches.",
    )
    pooling: Literal["own", "token_and_patches", "stripes"] = Field(
        default="own",
        description="`model=pretrained`: `token_and_patches` adds the mean patch to a vision "
        "transformer's own output, which helps where texture matters. Other encoders ignore it. "
        "`stripes` gives the early layers' means in eight horizontal stripes, which suits people.",
    )
    tile: int | None = Field(
        default=None,
        ge=32,
        multiple_of=32,
        description="Boxes, masks and maps: larger images are answered in overlapping windows of "
        "this side, which suits a model that trained with such a `random_geometry.crop`.",
    )
    resolved: ResolvedEncoder | None = None

    def for_sites(self) -> Self:
        """Return a copy that names an encoder's folder without the way to it."""
        if self.resolved is None or not self.encoder.startswith(("/", ".", "~")):
            return self
        name = PurePath(self.encoder).name or "folder"
        resolved = self.resolved.model_copy(update={"source": name})
        return self.model_copy(update={"encoder": name, "resolved": resolved})

    @property
    def backbone_name(self) -> str:
        """What makes the model's features."""
        return self.backbone or self.name

    @property
    def is_frozen(self) -> bool:
        """Whether the encoder is pretrained, and its own weights stay as they are."""
        return self.backbone_name == PRETRAINED and self.frozen

    @property
    def frozen_encoder(self) -> ResolvedEncoder | None:
        """The encoder that is not among the model's weights, if there is one."""
        return self.resolved if self.is_frozen else None

    def suits(self, level: int) -> bool:
        """Say whether the whole model is within the budget of a device of this level."""
        encoder = self.frozen_encoder
        if encoder and encoder.architecture == LIGHT_ARCHITECTURE and not encoder.arguments:
            return level == FULL_LEVEL or encoder.image_size <= LIGHT_SIDE
        return level <= self.level


class TrainOptions(Options):
    """`train.*`: local training."""

    epochs: PositiveInt = Field(default=2, description="Local epochs in a round.")
    max_steps: PositiveInt | None = Field(
        default=None, description="The most steps in a local epoch. Unset: all of its batches."
    )
    batch_size: PositiveInt = Field(default=32, le=10**9, description="Images in a step.")
    class_weights: Literal["by_images", "equal"] = Field(
        default="by_images",
        description="`equal`: a rare class counts as much as a common one, which suits balanced "
        "accuracy. Each site's loss then allows for its own class shares.",
    )
    optimizer: Literal["sgd", "adamw"] = Field(
        default="sgd", description="It starts afresh in each round, so a site keeps no state."
    )
    lr: PositiveFloat = Field(default=0.05, description="The learning rate.")
    encoder_lr_share: float = Field(
        default=0.02, gt=0, le=1, description="The share of it that a fine-tuned encoder gets."
    )
    batch_norm: Literal["learnt", "fixed"] = Field(
        default="learnt",
        description="`fixed`: BatchNorm keeps the statistics that the model starts with, so that a "
        "pretrained encoder is one function at every site.",
    )
    schedule: Literal["cosine", "constant"] = Field(
        default="cosine", description="How the learning rate changes over the rounds."
    )
    momentum: float = Field(
        default=0.9, ge=0, lt=1, description="The momentum, or Adam's first beta."
    )
    weight_decay: float = Field(
        default=5e-4, ge=0, description="The L2 penalty; decoupled in AdamW."
    )
    max_grad_norm: PositiveFloat | None = Field(
        default=4.0, description="A batch's gradient is clipped to this norm. null: never."
    )
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        default="auto",
        description="Of the backbone's arithmetic in training; weights stay float32. `auto`: "
        "bfloat16 on a GPU that has it. Always float32 under `dp_sgd` and split learning.",
    )
    convolution: Literal["auto", "direct"] = Field(
        default="auto",
        description="`auto`: an x86 CPU without AVX-512 trains wide 3 x 3 convolutions by "
        "Winograd's method, which is faster and differs by rounding. Always direct under `dp_sgd` "
        "and split learning.",
    )

    def steps_in_epoch(self, images: float) -> int:
        """Return how many steps a local epoch has."""
        batches = math.ceil(images / self.batch_size)
        return min(batches, self.max_steps or batches)

    def lr_in(self, round_number: int, rounds: int) -> float:
        """Return the learning rate of a round, counted from 1."""
        if self.schedule == "constant":
            return self.lr
        return self.lr * (1 + math.cos(math.pi * (round_number - 1) / rounds)) / 2


class SitesOptions(Options):
    """`sites.*`"""

    levels: list[Level] = Field(
        default=list(PRUNING_RATIOS),
        min_length=1,
        description="Simulation: device levels, given in turn to each domain's first site, then "
        "to each one's second, and so on. They apply when a method prunes.",
    )
    state: str | None = Field(
        default=None,
        description="Simulation: where sites keep their state. Unset: `sites/` in the run.",
    )
    policy: Literal["standard", "open"] = Field(
        default="standard",
        description=f"Simulation: `standard` sites send nothing computed from under {MIN_IMAGES} "
        "images. `open` ones have no minimum, for studies of tiny sites.",
    )
    send_samples: bool = Field(
        default=False,
        description="Simulation: sites let pictures of a few test images out, for the report.",
    )
    expected: PositiveInt = Field(
        default=1, description="Deployment: how many sites must have joined before round 1."
    )


class RoundOptions(Options):
    """`round.*`: who takes part in a round, and when it ends."""

    selection: str = Field(default="all", description="`all`, `random` or `by_speed`.")
    sites: PositiveInt | None = Field(
        default=None, description="How many sites `random` and `by_speed` invite."
    )
    quorum: float = Field(
        default=0.5, gt=0, le=1, description="The share of the wanted replies that must be good."
    )
    deadline: PositiveFloat = Field(
        default=1800, description="Deployment: the seconds that a site has to answer."
    )
    patience: float = Field(
        default=300,
        ge=0,
        description="Deployment: the seconds to wait for absent sites, at the start and when a "
        "quorum is missed.",
    )
    max_update_ratio: float = Field(
        default=50,
        gt=1,
        description="An update this many times the size of the round's others is rejected, "
        "unless the site's clipped steps could have made it.",
    )


def _as_names(value: object) -> object:
    """One name needs no brackets, and a class may be called 1."""
    names = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [str(each) if isinstance(each, int | float) else each for each in names]


Names = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_as_names)]


class DecisionOptions(Options):
    """`decision.*`: the operating point."""

    positive: Names = Field(
        default=[],
        description="The class or finding, or several, that an image is called positive for. "
        "Unset: no operating point.",
    )
    sensitivity: float | None = Field(
        default=None,
        gt=0,
        lt=1,
        description="The share of positive images to find. Unset: 0.9. Without `positive`, it "
        "sets each finding's own threshold under `task=multilabel`.",
    )

    @property
    def sensitivity_or_default(self) -> float:
        return self.sensitivity or 0.9


class ReportOptions(Options):
    """`report.*`"""

    by: Names = Field(
        default=[],
        max_length=8,
        description="Columns of the data's table, such as `[sex,scanner]`, by whose values the "
        "figures are given too. A deployed site must list them under `report_by`.",
    )
    samples: int = Field(
        default=4,
        ge=0,
        le=8,
        description="Test images of each domain that the report shows with their boxes, masks, "
        "joints or maps. A site sends them only with `send_samples`.",
    )


class PrivacyOptions(Options):
    """`privacy.*`"""

    budget: float | None = Field(
        default=None, ge=0, description="Simulation: each site's lifetime epsilon. Unset: no cap."
    )
    delta: float = Field(default=1e-5, gt=0, lt=1, description="The delta of every epsilon.")
