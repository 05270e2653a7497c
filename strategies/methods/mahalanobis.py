"""Fits the Mahalanobis detector from the sites' summed class moments."""

import torch

from fedwild.blueprint import Blueprint
from fedwild.methods.mahalanobis import Card
from fedwild.payload import stamp_of
from fedwild.trust.gaussians import class_moments, fit_gaussians
from strategies.contracts import Federation, Query, Release, Stage


class ClassGaussians(Stage):
    """Gives the same Gaussians as pooling the latents would."""

    def release(self, federation: Federation, release: Release) -> None:
        blueprint = federation.blueprint
        no_latents = torch.zeros(0, blueprint.skeleton().latent_size)
        template = class_moments(no_latents, torch.zeros(0, dtype=torch.long), blueprint.classes)
        query = Query(
            "mahalanobis.fit",
            expect={"class_moments": template},
            send=Query.to_all({"weights": release.weights}),
            arguments={"stamp": stamp_of(release.weights)},
        )
        total = federation.total(query, federation.full_model_members())
        release.guard["gaussians"] = fit_gaussians(total.sums["class_moments"])


def stages(options: Card, blueprint: Blueprint, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [ClassGaussians()]
