"""Pools the moments from which sites draw the federation's latents."""

import torch

from fedwild.methods.adversarial_align import AdversarialAlignOptions
from fedwild.model_spec import ModelSpec
from fedwild.trust.gaussians import class_moments
from strategies.contracts import Stage
from strategies.sharing import Pool


class PooledMoments(Pool):
    """Class counts, class sums, and the sum of outer products."""


def stages(options: AdversarialAlignOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    nothing = torch.zeros(0, model_spec.skeleton().latent_size), torch.zeros(0, dtype=torch.int64)
    return [PooledMoments("latent_moments", class_moments(*nothing, model_spec.classes))]
