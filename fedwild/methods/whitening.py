"""Options for an embedding of people that is solved, and not trained."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need, Trait
from fedwild.config.sections import CONVOLUTIONAL_ENCODER, PRETRAINED
from fedwild.messages.channels import ChannelSpec

if TYPE_CHECKING:
    from fedwild.config.schema import Config

STEP = "whitening.sum"


class WhiteningOptions(MethodOptions):
    """Solves an embedding in one exchange, by damping how one person's images differ.

    Sites sum the products of each image's difference from its person's mean. The model damps the
    strongest directions of that sum, which come from light, pose and camera. The weaker directions
    would name single people, so it keeps one for every ten differences, and at most 64.
    """

    source = "Hatch et al., within-class covariance normalisation, Interspeech 2006"
    task_needs = (Need.PEOPLE,)
    needs_whole_step = False
    order = 8
    implies = {
        "model.name": PRETRAINED,
        "model.encoder": CONVOLUTIONAL_ENCODER,
        "model.pooling": "stripes",
        "model.neck": None,
    }

    floor: float = Field(
        default=0.1,
        gt=0,
        description="The variance that a damped direction is left with, over that of the strongest "
        "undamped one.",
    )

    def provides(self) -> set[Trait]:
        return {Trait.SOLVES_HEAD, Trait.RUNS_FULL_MODEL}

    def conflicts(self) -> dict[Trait, str]:
        return {Trait.TRAINS_PRIVATELY: "no DP covers its sums"}

    def sends(self) -> tuple[ChannelSpec, ...]:
        about = (
            "the sum of the images' features, and the summed products of how each differs from its "
            "person's mean"
        )
        return (
            ChannelSpec("person_sums", about, STEP, summed=True, counts=("images", "differences")),
        )

    def objections(self, config: "Config") -> Iterator[str]:
        if not config.caches_features or config.model.neck is not None or config.rounds:
            yield (
                "whitening solves the whole model from a frozen encoder's features. Set "
                "model=pretrained model.frozen=true model.neck=null rounds=0, or add "
                "without=[whitening]."
            )
