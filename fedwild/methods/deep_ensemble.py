"""Options for deep ensembles."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need

if TYPE_CHECKING:
    from fedwild.config.schema import Config
    from models.network import Network


MOST_MEMBERS = 100


class DeepEnsembleOptions(MethodOptions):
    """Trains several federations from different starts, and averages their probabilities."""

    task_needs = (Need.LABELS,)
    source = "Lakshminarayanan et al., Deep Ensembles, NeurIPS 2017"
    order = 99  # Last, so that each member is the model that the other methods build.

    size: int = Field(
        default=5, ge=2, le=MOST_MEMBERS, description="Members. Each costs as much as a run."
    )
    as_member: bool = False
    """Set by the server in a request that is about one member."""

    def trainings(self) -> int:
        return self.size

    def members(self, config: "Config") -> dict[str, "Config"]:
        if self.as_member:
            return {}
        shared = {
            "methods": config.methods
            | {"deep_ensemble": self.model_copy(update={"as_member": True})},
            "data": config.data.model_copy(update={"seed": config.data_seed}),
        }
        return {
            f"members.{index}.": config.model_copy(
                update={**shared, "seed": config.seed * MOST_MEMBERS + index}
            )
            for index in range(self.size)
        }

    def objections(self, config: "Config") -> Iterator[str]:
        if getattr(config.methods.get("foogd"), "schedule", None) == "interleaved":
            yield (
                "deep_ensemble's detector is fitted to all members' latents together, and "
                "foogd.schedule=interleaved fits one to each. Set foogd.schedule=frozen."
            )

    def change_model(self, inner: Callable[[], "Network"]) -> "Network":
        """Build the ensemble or, for training, one member of it."""
        from models.ensemble import Ensemble

        return inner() if self.as_member else Ensemble([inner() for _ in range(self.size)])
