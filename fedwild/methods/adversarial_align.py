"""Options for adversarial alignment."""

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need, Trait
from fedwild.messages.channels import ChannelSpec


class AdversarialAlignOptions(MethodOptions):
    """Trains the encoder to fool a local critic that tells its latents from the federation's.

    A site holds one domain, so it has no domains to classify. The critic instead separates its
    latents from draws of class Gaussians pooled over all sites, and never leaves the site. The
    alignment is only to that Gaussian approximation.
    """

    task_needs = (Need.LABELS,)
    source = "After Ganin et al., Domain-Adversarial Training of Neural Networks, JMLR 2016"
    neutral = {"weight": 0}

    weight: float = Field(default=0.1, ge=0, description="Scales the reversed gradient.")

    def provides(self) -> set[Trait]:
        return {Trait.SHARES_LATENTS, Trait.COUPLES_EXAMPLES}

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = "each class's count, and how its images look and vary, for other sites"
        return (
            ChannelSpec(
                "latent_moments", description, "train", opt_in=True, summed=True, counts=("counts",)
            ),
        )
