"""Each method's options: what it sends, and what it can be combined with.

A module here has the method's name, and defines a subclass of `MethodOptions`. What the method does
is in the modules of that name in `client_app.methods` and `strategies.methods`. Importing options
never imports torch. The classes below are what groups of methods have in common.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need, Trait
from fedwild.config.sections import PRETRAINED
from fedwild.messages.channels import ACTIVATIONS, ChannelSpec

if TYPE_CHECKING:
    from fedwild.config.schema import Config


class ViewOptions(MethodOptions):
    """Draws weak and strong views; see `fedwild.training.views`."""

    flip: bool = Field(
        default=False, description="Views may be mirrored: good for photographs, not for writing."
    )
    min_crop_share: float = Field(
        default=0.6, gt=0, le=1, description="The least share of the side that a strong view shows."
    )
    colour: float = Field(
        default=0.5, ge=0, le=1, description="How far a strong view's colours may change."
    )

    def provides(self) -> set[Trait]:
        return {Trait.CHANGES_PIXELS, Trait.COUPLES_EXAMPLES}


NOT_BOUNDED = "one image could change every answer of the site's model, which no noise covers"


class PersonalOptions(MethodOptions):
    """Each training site ends with its own model, in its state folder."""

    def provides(self) -> set[Trait]:
        return {Trait.PERSONALISES}

    def conflicts(self) -> dict[Trait, str]:
        return {
            Trait.NOISES_STATISTICS: NOT_BOUNDED,
            Trait.WITHHOLDS_FULL_MODEL: "a site's own model is of full size",
            Trait.IGNORES_LABELS: "it needs the site's labels",
        }

    def objections(self, config: "Config") -> Iterator[str]:
        for name, method in config.methods.items():
            if method.trainings() > 1:
                yield f"{self.module_name()} fits one model, and {name} has several. Drop one."


class AdaptingOptions(MethodOptions):
    """Acts on unlabelled test images: at the sites, and in `predict` and `evaluate`."""

    prior: float = Field(
        default=16, ge=0, description="How many test images the trained statistics count as."
    )

    def provides(self) -> set[Trait]:
        return {Trait.ADAPTS}

    def conflicts(self) -> dict[Trait, str]:
        return {Trait.NOISES_STATISTICS: NOT_BOUNDED}

    def objections(self, config: "Config") -> Iterator[str]:
        yield from lacks_batch_norm(self.module_name(), config)


def lacks_batch_norm(method: str, config: "Config") -> Iterator[str]:
    """Yield an objection if the config shows that the model trains no BatchNorm layer."""
    if config.model.norm != "batch" or config.model.is_frozen:
        yield (
            f"{method} works on BatchNorm layers. Use model.norm=batch and no frozen encoder, or "
            f"add without=[{method}]."
        )


class LabelFreeOptions(ViewOptions):
    """Trains on all of a site's images, labelled or not."""

    def provides(self) -> set[Trait]:
        return super().provides() | {Trait.USES_UNLABELLED, Trait.IGNORES_LABELS}

    def conflicts(self) -> dict[Trait, str]:
        return {
            Trait.WEIGHS_SITES: "sites have no labels to measure a loss by",
            Trait.REPLACES_STEP: "it has its own way to make a batch",
        }

    def objections(self, config: "Config") -> Iterator[str]:
        for name, method in config.methods.items():
            if method is not self and method.needs_whole_step and Need.LABELS in method.needs():
                own = self.module_name()
                yield f"{name} needs labels at the sites, and {own} reads none. Drop one."


class EpisodeOptions(MethodOptions):
    """Splits a batch into support and query halves, and looks one step ahead."""

    task_needs = (Need.PLAIN_LOSS,)
    order = 40
    neutral = {"probability": 0}

    probability: float = Field(
        default=1.0, ge=0, le=1, description="The share of steps that are episodes."
    )
    inner_lr: float = Field(default=1e-3, ge=0, description="The size of the step ahead.")
    restyle: bool = Field(
        default=True,
        description="Pass the query half through random filters. A random split alone "
        "simulates no shift.",
    )

    def provides(self) -> set[Trait]:
        pixels = {Trait.CHANGES_PIXELS} if self.restyle else set()
        return {Trait.REPLACES_STEP, Trait.COUPLES_EXAMPLES} | pixels


class RankingOptions(MethodOptions):
    """Ranks the sites' changes to each weight."""

    source = "Yin et al., Byzantine-Robust Distributed Learning, ICML 2018"
    # Before `dapperfl`, whose aggregation it replaces.
    order = 15

    def provides(self) -> set[Trait]:
        return {Trait.RANKS_UPDATES}

    def conflicts(self) -> dict[Trait, str]:
        return {
            Trait.MASKS_SUMS: "it must see each site's update",
            Trait.WEIGHS_SITES: "a rank ignores a site's weight",
        }


class ServerOptimiserOptions(MethodOptions):
    """Treats the sites' mean change as a gradient."""

    needs_whole_step = False

    def provides(self) -> set[Trait]:
        return {Trait.OPTIMISES_AT_SERVER}


class AdaptiveOptions(ServerOptimiserOptions):
    """Scales each weight's step by the size of its past changes."""

    source = "Reddi et al., Adaptive Federated Optimization, ICLR 2021; with Adam's bias correction"
    # With a tau that dwarfs every change, the step is lr/tau times the change.
    neutral = {"beta1": 0, "lr": 1e15, "tau": 1e15}

    lr: float = Field(default=0.01, gt=0, description="The server's learning rate.")
    beta1: float = Field(default=0.9, ge=0, lt=1, description="The decay of the changes' mean.")
    beta2: float = Field(default=0.99, ge=0, lt=1, description="The decay of their mean square.")
    tau: float = Field(
        default=1e-3, gt=0, description="Added to the divisor. Larger is less adaptive."
    )


class SketchOptions(MethodOptions):
    """Compares sites by the kernel mean embeddings of their unit-length latents."""

    frequencies: int = Field(default=512, ge=1, description="Random features in a sketch.")
    bandwidth: float = Field(
        default=1.0, gt=0, description="The h of the kernel exp(−‖x − y‖²/h), on unit latents."
    )


class RelayOptions(MethodOptions):
    """Has the server hand one site's averages to other sites."""

    def conflicts(self) -> dict[Trait, str]:
        return {
            Trait.MASKS_SUMS: "it shows each site's own statistics to the server and other sites",
            Trait.TRAINS_PRIVATELY: "it gives other sites statistics that no DP covers",
        }


class SplitLearningOptions(MethodOptions):
    """A site trains the first blocks and the server the rest, with a message for every step."""

    order = 45

    cut: int = Field(default=1, ge=1, description="How many of the backbone's blocks a site runs.")

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = "each training image after the first layers, from which it can be rebuilt"
        return (ChannelSpec(ACTIVATIONS, description, "train", opt_in=True),)

    def objections(self, config: "Config") -> Iterator[str]:
        own = self.module_name()
        others = [
            n
            for n, method in config.methods.items()
            if method.needs_whole_step and method is not self
        ]
        if others:
            yield (
                f"Under {own} no one takes a whole training step, which {' and '.join(others)} "
                f"would need. Use recipe={own}, or add without=[{','.join(others)}]."
            )
        if config.model.backbone_name == PRETRAINED:
            yield f"{own} cannot cut a pretrained encoder. Choose a model such as resnet18."
        for name in config.providers(Trait.TRAINS_ON_WINDOWS):
            yield f"{own} trains on whole images. Set {name}.crop=null."


class WeighingOptions(MethodOptions):
    """Replaces weights by size with weights of its own."""

    order = 10
    neutral = {"size_share": 1}

    size_share: float = Field(
        default=0.1,
        ge=0,
        le=1,
        description="The share of weight given by size, since noisy labels attract the rest.",
    )

    def provides(self) -> set[Trait]:
        return {Trait.WEIGHS_SITES}

    def conflicts(self) -> dict[Trait, str]:
        return {
            Trait.WITHHOLDS_FULL_MODEL: "it must measure the full model at every site, or weight "
            "follows weak hardware (recipe=edge weighs sites by size)"
        }


class LossWeighingOptions(WeighingOptions):
    """Weighs by the loss of the global model, before local training."""

    max_loss: float = Field(
        default=5.0,
        gt=0,
        description="Each image's loss is capped here, which bounds a site's pull.",
    )
    sample: int | None = Field(
        default=None,
        ge=1,
        description="The loss is measured on this many random images in each round. Unset, and "
        "under `dp_statistics`: on all.",
    )

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = "the shared model's average loss on the site's training images"
        # The entries are sums of an image's share of `max_loss`, and of the rest of it.
        return (ChannelSpec("loss", description, "train", sensitivity=1.0, counts=("*",)),)
