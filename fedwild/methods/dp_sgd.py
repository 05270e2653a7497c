"""DP-SGD's options."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need, Trait
from fedwild.privacy.accounting import Mechanism, calibrate_noise

if TYPE_CHECKING:
    from fedwild.config.schema import Config


class DPSGDOptions(MethodOptions):
    """Clips each image's gradient and adds noise, which makes the model updates private."""

    task_needs = (Need.PLAIN_LOSS,)
    source = "Abadi et al., Deep Learning with Differential Privacy, CCS 2016; through Opacus"
    order = 40
    implies = {"model.norm": "group"}

    epsilon: float = Field(
        default=8.0,
        gt=0,
        le=1000,
        description="What the whole run may cost a site, its other DP releases included.",
    )
    clip_norm: float = Field(default=1.0, gt=0, description="The bound on one image's gradient.")

    def round_mechanism(self, config: "Config", count: float) -> Mechanism:
        """Return one round's steps at a site that declared `count` images."""
        batches = max(1.0, count / config.train.batch_size)
        steps = config.train.epochs * math.ceil(batches)
        changed = config.data.images_changed_by_one
        multiplier = calibrate_noise(
            self.epsilon,
            config.privacy.delta,
            sample_rate=1 / batches,
            steps=changed * steps * max(1, config.training_rounds()),
            alongside=self._other_releases(config),
        )
        return Mechanism(multiplier * math.sqrt(changed), 1 / batches, steps)

    def provides(self) -> set[Trait]:
        return {Trait.REPLACES_STEP, Trait.TRAINS_PRIVATELY}

    def privatises(self, config: "Config") -> tuple[str, ...]:
        # Which channels a site keeps follows from weights that are already private.
        return ("weights", "kept")

    def planned_releases(self, config: "Config") -> list[Mechanism]:
        # One release of the same cost stands in, so that a refusal cannot reveal the site's size.
        others = self._other_releases(config)
        return [Mechanism(calibrate_noise(self.epsilon, config.privacy.delta, alongside=others))]

    def objections(self, config: "Config") -> Iterator[str]:
        if config.model.norm == "batch":
            yield (
                "dp_sgd needs each image's gradient to depend on that image alone, and BatchNorm "
                "mixes a batch. Set model.norm=group."
            )
        for other in config.providers(Trait.COUPLES_EXAMPLES):
            yield (
                f"dp_sgd needs each image's gradient to depend on that image alone, and {other} "
                f"mixes a batch. Add without=[{other}], or for classes use recipe=private."
            )

    def _other_releases(self, config: "Config") -> list[Mechanism]:
        others = [method for method in config.methods.values() if method is not self]
        return [release for method in others for release in method.planned_releases(config)]
