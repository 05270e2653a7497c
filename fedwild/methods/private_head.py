"""Options for a head that is fitted to noised sums of frozen features."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need, Trait
from fedwild.messages.channels import ChannelSpec
from fedwild.privacy.accounting import Mechanism, calibrate_noise

if TYPE_CHECKING:
    from fedwild.config.schema import Config

MEAN_STEP, ERROR_STEP = "private_head.mean", "private_head.errors"
COUNT_WEIGHT = 0.1**0.5
"""An image's part in its class's count, in the first release. Its feature has the rest of 1."""


class PrivateHeadOptions(MethodOptions):
    """Fits a linear head on a frozen encoder from a few noised sums, with no training at a site.

    The first sum finds the direction that all features share, which is then taken out so that no
    privacy is spent on it. The second gives the class means. Each further one sums the images that
    the head still gets wrong, which stands in for the covariance that noise would drown.
    """

    source = "The Gaussian mechanism, on clipped full-batch gradients; accounted by Opacus"
    task_needs = (Need.LABELS, Need.IMAGES)
    needs_whole_step = False
    order = 8
    implies = {"model.name": "pretrained", "model.neck": None}

    epsilon: float = Field(
        default=8.0,
        gt=0,
        le=1000,
        description="What the whole run may cost a site, its other DP releases included.",
    )
    # A ledger keeps 32 outputs, and a resumed run needs all of them again.
    steps: int = Field(
        default=8, ge=1, le=24, description="The sums after the first. All share the budget evenly."
    )

    def mechanism(self, config: "Config") -> Mechanism:
        """Return one sum's noise, relative to one image's part in it."""
        others = [method for method in config.methods.values() if method is not self]
        alongside = [release for method in others for release in method.planned_releases(config)]
        once = calibrate_noise(
            self.epsilon, config.privacy.delta, steps=1 + self.steps, alongside=alongside
        )
        return Mechanism(once * config.data.images_changed_by_one)

    def planned_releases(self, config: "Config") -> list[Mechanism]:
        charged = self.mechanism(config).changing(config.data.images_changed_by_one)
        return [charged] * (1 + self.steps)

    def provides(self) -> set[Trait]:
        return {Trait.SOLVES_HEAD, Trait.RUNS_FULL_MODEL, Trait.TRAINS_PRIVATELY}

    def conflicts(self) -> dict[Trait, str]:
        return {
            Trait.REPLACES_HEAD: "it needs a linear head",
            Trait.TUNES_ENCODER: "it needs features that stay as they are",
        }

    def sends(self) -> tuple[ChannelSpec, ...]:
        mean = "each class's noised number of images, and the noised sum of all their features"
        errors = "for each class, a noised sum of features, weighted by the head's errors"
        return (
            ChannelSpec("noised_mean", mean, MEAN_STEP, summed=True),
            ChannelSpec("noised_errors", errors, ERROR_STEP, summed=True),
        )

    def privatises(self, config: "Config") -> tuple[str, ...]:
        # The weights follow from the sums, and a site refuses to train others.
        return ("noised_mean", "noised_errors", "weights")

    def objections(self, config: "Config") -> Iterator[str]:
        if not config.model.is_frozen or config.model.neck is not None:
            yield (
                "private_head fits a head to a frozen encoder's own features. Set model=pretrained "
                "model.frozen=true model.neck=null, or use dp_sgd in its place."
            )
        if config.rounds or len(config.providers(Trait.TRAINS_PRIVATELY)) > 1:
            yield (
                "private_head spends the whole run's epsilon, and leaves none for rounds of "
                "training. Set rounds=0 and drop dp_sgd, or use dp_sgd in its place."
            )
        if "mc_dropout" in config.methods or any(
            method.trainings() > 1 for method in config.methods.values()
        ):
            yield "private_head fits one plain head. Drop the method that makes several."
