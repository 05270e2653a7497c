"""Options for training each target of a multi-task run apart."""

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from fedwild.config.schema import MethodOptions, Need, Trait

if TYPE_CHECKING:
    from models.dense import DenseNetwork
    from models.network import Network


class OneByOneOptions(MethodOptions):
    """Gives each target of `task=multitask` an encoder of its own, so that nothing is shared.

    The models train in the same rounds, and are stored as one. A site that cannot hold them all
    can have them in turn, as a run for each: `task=depth`, `task=normals` and so on.
    """

    source = "Zhuang et al., COALA, ICML 2024"
    task_needs = (Need.TARGETS,)
    order = 26  # After `contours`, so that every encoder has them.

    def provides(self) -> set[Trait]:
        return {Trait.ROUTES_TARGETS}

    def change_model(self, inner: Callable[[], "Network"]) -> "Network":
        """Give each target its own trunk."""
        make = cast(Callable[[], "DenseNetwork"], inner)
        model = make()
        targets = range(len(model.decoders))
        model.adopt([make() for _ in targets[1:]], targets)
        return model
