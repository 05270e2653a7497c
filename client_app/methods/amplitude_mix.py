"""Continuous frequency-space interpolation with other sites' amplitudes (Liu et al., 2021)."""

import torch
from torch import Tensor

from client_app.context import ClientMethod
from client_app.sharing import fixed_groups, padded_rows
from fedwild.messages.wire import Payload
from fedwild.methods.amplitude_mix import ROWS, AmplitudeMixOptions
from fedwild.training.augmentation import draw_subset
from fedwild.training.task import BATCH_SIZE, Batch
from fedwild.training.trainer import Trainer
from models.devices import to_device


class AmplitudeMixClient(ClientMethod[AmplitudeMixOptions]):
    """Mixes from its second round on, once other sites have reported."""

    def transform(self, batch: Batch) -> Batch:
        chosen = draw_subset(len(batch.images), self.options.probability, self.generator)
        if not (len(chosen) and (peers := self.context.inbox.get("amplitudes"))):
            return batch
        rows = torch.randint(len(peers["counts"]), (len(chosen),), generator=self.generator)
        shares = torch.rand(len(chosen), generator=self.generator)
        images, chosen = batch.images.clone(), to_device(chosen, batch.images.device)
        images[chosen] = mix_window(
            images[chosen], to_device(peers["amplitudes"][rows], images), to_device(shares, images)
        ).clamp(0, 1)
        return batch._replace(images=images)

    def export(self, trainer: Trainer) -> Payload:
        one_class = torch.zeros(len(trainer.examples))
        if not (groups := fixed_groups(self.context, one_class, ROWS, self.options.min_images)):
            return {}
        averages = [self._mean_amplitudes(trainer, group) for group in groups]
        return {"amplitudes": padded_rows(groups, ROWS, amplitudes=averages)}

    def _mean_amplitudes(self, trainer: Trainer, group: Tensor) -> Tensor:
        radius, parts = self.options.radius(self.context.model_spec.image_size), []
        for indices in group.split(BATCH_SIZE):
            images = trainer.task.collate(trainer.examples, indices, trainer.device).images
            parts.append(torch.fft.rfft2(images)[_window(radius, images.device)].abs())
        return torch.cat(parts).mean(dim=0)


def mix_window(images: Tensor, amplitudes: Tensor, shares: Tensor) -> Tensor:
    """Move each image's low amplitudes a share of the way to those given. Unclipped."""
    spectrum, window = torch.fft.rfft2(images), _window(amplitudes.shape[-1] - 1, images.device)
    low = spectrum[window]
    phase = torch.where(low == 0, 1, low.sgn())
    spectrum[window] = torch.lerp(low.abs(), amplitudes, shares.view(-1, 1, 1, 1)) * phase
    mixed: Tensor = torch.fft.irfft2(spectrum, s=images.shape[2:])
    return mixed


def _window(radius: int, device: torch.device) -> tuple[slice, slice, Tensor, slice]:
    """A real image's spectrum is symmetric, so half of the window stands for all of it."""
    return (
        slice(None),
        slice(None),
        torch.arange(-radius, radius + 1, device=device),
        slice(radius + 1),
    )
