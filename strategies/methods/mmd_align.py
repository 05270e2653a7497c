"""Pools the sites' sketches of their latents."""

from fedwild.methods.mmd_align import MMDAlignOptions
from fedwild.model_spec import ModelSpec
from fedwild.training.sketches import empty_sums
from strategies.contracts import Stage
from strategies.sharing import Pool


class PooledSketches(Pool):
    """The total lets each site work out the others' mean embedding."""


def stages(options: MMDAlignOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    template = empty_sums(options.groups(model_spec.labels), 2 * options.frequencies)
    return [PooledSketches("latent_sketch", template)]
