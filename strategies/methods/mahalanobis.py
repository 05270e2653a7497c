"""Fits the Mahalanobis detector from the sites' summed class moments."""

import torch

from fedwild.methods.mahalanobis import MahalanobisOptions
from fedwild.model_spec import ModelSpec
from fedwild.trust.gaussians import (
    FEWEST_OF_VOLUMES,
    FEWEST_VECTORS,
    class_moments,
    gaussian_channels,
)
from fedwild.trust.guard import add_to_guard
from fedwild.trust.readings import Probe
from strategies.contracts import Federation, Query, Release, Stage


class ClassGaussians(Stage):
    """The summed products name their images, so only a few of their directions are released."""

    def release(self, federation: Federation, release: Release) -> None:
        model_spec = federation.model_spec
        network = model_spec.loaded(release.weights, torch.device("cpu"))
        spec = model_spec.input
        spreads = Probe(network).spread_size(
            spec.shape if spec.is_volume else spec.side, spec.channels
        )
        size = network.latent_size + spreads
        template = class_moments(torch.zeros(0, size), torch.arange(0), model_spec.labels + 1)
        query = Query(
            "mahalanobis.fit",
            expect={"class_moments": template},
            send=Query.to_all({"weights": release.weights}),
        )
        moments = federation.total(query, federation.full_model_members()).sums["class_moments"]
        fewest = FEWEST_OF_VOLUMES if spec.is_volume else FEWEST_VECTORS
        channels = gaussian_channels(moments, network.latent_size, fewest)
        add_to_guard(release.guard, channels, release.weights)


def stages(options: MahalanobisOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [ClassGaussians()]
