"""Options for noised counts, losses and metrics."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need, Trait
from fedwild.messages.channels import ChannelSpec
from fedwild.privacy.accounting import Mechanism, calibrate_noise

if TYPE_CHECKING:
    from fedwild.config.schema import Config


class DPStatisticsOptions(MethodOptions):
    """Noises counts, losses and metrics, and lets nothing leave that DP does not cover."""

    task_needs = (Need.LABELS,)
    source = "The Gaussian mechanism, accounted by Opacus"
    order = 90

    epsilon: float | None = Field(
        default=0.5,
        gt=0,
        description="What all of them cost, over the run. `null`: a third of the run's epsilon, "
        "and all of it at a held-out site, which sends nothing else.",
    )

    def noised(self, config: "Config") -> dict[str, list[ChannelSpec]]:
        """Return the channels to add noise to, by the step that sends them."""
        steps: dict[str, list[ChannelSpec]] = {}
        for spec in config.channels().values():
            if spec.sensitivity is not None:
                steps.setdefault(spec.step, []).append(spec)
        return steps

    def mechanism(self, config: "Config", step: str, held_out: bool = False) -> Mechanism:
        """Return one reply's release. Each step gets an equal share, however often it recurs."""
        if held_out and self.epsilon is None:
            return Mechanism(calibrate_noise(_whole_epsilon(config), config.privacy.delta))
        epsilon = self.epsilon or _whole_epsilon(config) / 3
        once = calibrate_noise(epsilon, config.privacy.delta, steps=len(self.noised(config)))
        return Mechanism(once * math.sqrt(_repeats(config, step)))

    def provides(self) -> set[Trait]:
        return {Trait.NOISES_STATISTICS}

    def privatises(self, config: "Config") -> tuple[str, ...]:
        return tuple(spec.name for specs in self.noised(config).values() for spec in specs)

    def planned_releases(self, config: "Config") -> list[Mechanism]:
        return [
            Mechanism(self.mechanism(config, step).noise_multiplier, steps=_repeats(config, step))
            for step in self.noised(config)
        ]

    def metrics_noise(self, config: "Config", held_out: bool = False) -> float:
        sensitivities = (spec.sensitivity or 0 for spec in self.noised(config)["evaluate"])
        multiplier = self.mechanism(config, "evaluate", held_out).noise_multiplier
        return multiplier * math.hypot(*sensitivities)

    def objections(self, config: "Config") -> Iterator[str]:
        covered = {name for method in config.methods.values() for name in method.privatises(config)}
        if "weights" not in covered:
            yield (
                "dp_statistics lets nothing leave without DP, and the weights would. "
                "Add methods=[dp_sgd]."
            )
            return
        for name, method in config.methods.items():
            bare = [spec for spec in method.sends() if not (spec.public or spec.name in covered)]
            if any(not spec.optional for spec in bare):
                yield (
                    f"dp_statistics lets nothing leave without DP, and {name} sends "
                    f"'{bare[0].name}' without it. Add without=[{name}]."
                )


def _whole_epsilon(config: "Config") -> float:
    [name] = config.providers(Trait.TRAINS_PRIVATELY)
    return float(config.methods[name].model_dump()["epsilon"])


def _repeats(config: "Config", step: str) -> int:
    return max(1, config.training_rounds()) if step == "train" else 1
