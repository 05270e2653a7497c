"""MOON's options."""

from pydantic import Field

from fedwild.config.schema import MethodOptions, Trait


class MOONOptions(MethodOptions):
    """Draws latents towards the global model's, and away from those of the site's last model.

    The site keeps that last model, and runs both others on every batch.
    """

    source = "Li et al., Model-Contrastive Federated Learning, CVPR 2021"
    neutral = {"weight": 0}

    weight: float = Field(default=1.0, ge=0, description="The contrastive loss's weight.")
    temperature: float = Field(default=0.5, gt=0, description="Divides the cosine similarities.")

    def provides(self) -> set[Trait]:
        return {Trait.SHARES_LATENTS}
