"""Options for invariant risk minimisation."""

from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need, Trait

if TYPE_CHECKING:
    from fedwild.config.schema import Config


class IRMOptions(MethodOptions):
    """Drops cues whose link to the label differs between sites, by the IRMv1 penalty.

    Each site is an environment. It needs large batches and one step a round, since a site that
    trains for long fits its own environment: see `recipe=irm`. The loss is divided by the
    penalty's weight, and the server's momentum is dropped when that weight rises.
    """

    task_needs = (Need.LABELS,)
    source = "Arjovsky et al., Invariant Risk Minimization, 2019"
    neutral = {"weight": 0}

    weight: float = Field(default=100.0, ge=0, description="The penalty's weight after warm-up.")
    warm_up_share: float = Field(
        default=0.4, ge=0, le=1, description="The share of rounds in which the weight is at most 1."
    )

    def weight_in(self, round_number: int, rounds: int) -> float:
        """Return the penalty's weight in a round, counted from 1."""
        is_warm = round_number > round(self.warm_up_share * rounds)
        return self.weight if is_warm else min(self.weight, 1)

    def restarts_optimiser(self, config: "Config", round_number: int) -> bool:
        before = self.weight_in(round_number - 1, config.rounds)
        return self.weight_in(round_number, config.rounds) != before

    def provides(self) -> set[Trait]:
        return {Trait.COUPLES_EXAMPLES}
