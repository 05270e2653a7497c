"""FedICON's test phase (Tan et al., 2023): contrastive learning on the test images."""

import torch

from fedwild.adaptation import Pixels, bn_adapt
from fedwild.methods.fedicon import FedICONOptions
from fedwild.seeding import generator_for, seeded_initialisation
from fedwild.tasks.batch import Batch, to_images
from fedwild.training.contrast import contrastive_loss
from fedwild.training.views import two_views
from models.network import Network

BATCH_SIZE = 64


def adapt(options: FedICONOptions, model: Network, pixels: Pixels) -> None:
    """Tune all but the head, which stays as labels left it, and then the BatchNorm statistics."""
    statistics = {name: each.clone() for name, each in model.named_buffers()}
    # A few images would be learnt by heart.
    if len(pixels) >= BATCH_SIZE:
        with torch.enable_grad(), seeded_initialisation(0, "fedicon"):
            _tune(options, model.train(), pixels)
    model.load_state_dict(statistics, strict=False)
    bn_adapt.adapt(options, model, pixels)


def _tune(options: FedICONOptions, model: Network, pixels: Pixels) -> None:
    parameters, generator = list(model.parameters()), generator_for(0, "fedicon")
    anchors, optimizer = (
        [each.detach().clone() for each in parameters],
        torch.optim.SGD(parameters, options.test_lr, momentum=0.9),
    )
    for _ in range(options.test_steps):
        rows = torch.randperm(len(pixels), generator=generator)[:BATCH_SIZE]
        images = to_images(pixels[rows.numpy()], parameters[0].device)
        views = two_views(Batch(images, rows.to(images.device)), options, generator)
        loss = contrastive_loss(model(views.images).latents, views.labels, options.temperature)
        drift = sum((a - b).square().sum() for a, b in zip(parameters, anchors, strict=True))
        optimizer.zero_grad()
        (loss + options.test_anchor / 2 * drift).backward()
        optimizer.step()
