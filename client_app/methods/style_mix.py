"""MixStyle (Zhou et al., 2021), with other sites' averaged styles in place of other images'."""

from collections import defaultdict
from functools import partial

import torch
from torch import Tensor, nn

from client_app.context import ClientMethod
from client_app.sharing import fixed_groups, padded_rows
from fedwild.messages.wire import Channel, Payload
from fedwild.methods.style_mix import ROWS, StyleMixOptions
from fedwild.training.augmentation import draw_beta
from fedwild.training.styles import early_layers, restyled, style_of
from fedwild.training.task import BATCH_SIZE
from fedwild.training.trainer import Trainer
from models.devices import to_device

MOST_IMAGES = 256


class StyleMixClient(ClientMethod[StyleMixOptions]):
    """Styles are indexed by the full model's channels, of which a pruned model takes its own."""

    def set_up(self, trainer: Trainer) -> None:
        one_class = torch.zeros(len(trainer.examples))
        groups = fixed_groups(self.context, one_class, ROWS, self.options.min_images)
        most = max(MOST_IMAGES, self.context.min_images)
        self._reply = {"styles": self._measure(trainer, groups[0][:most])} if groups else {}

    def attach(self, trainer: Trainer) -> None:
        if not (peers := self.context.inbox.get("styles")):
            return
        for name, layer in early_layers(trainer.model, self.options.layers).items():
            mean, std = peers[f"{name}/mean"], peers[f"{name}/std"]
            if trainer.kept:
                kept = trainer.kept[self.context.model_spec.plan().axes[f"{name}.weight"][0]]
                mean, std = mean[:, kept], std[:, kept]
            layer.register_forward_hook(partial(self._restyle, mean, std))

    def export(self, trainer: Trainer) -> Payload:
        return self._reply

    def _restyle(
        self, mean: Tensor, std: Tensor, layer: nn.Module, inputs: object, maps: Tensor
    ) -> Tensor:
        if (
            not layer.training
            or torch.rand((), generator=self.generator) >= self.options.probability
        ):
            return maps
        rows = torch.randint(len(mean), (len(maps),), generator=self.generator)
        shares = draw_beta(len(maps), self.options.concentration, self.generator)
        return restyled(
            maps, to_device(mean[rows], maps), to_device(std[rows], maps), to_device(shares, maps)
        )

    @torch.no_grad()
    def _measure(self, trainer: Trainer, group: Tensor) -> Channel:
        model, seen = self.context.model().eval(), defaultdict(list)

        def record(name: str, layer: nn.Module, inputs: object, maps: Tensor) -> None:
            for kind, values in zip(("mean", "std"), style_of(maps), strict=True):
                seen[f"{name}/{kind}"].append(values)

        for name, layer in early_layers(model, self.options.layers).items():
            layer.register_forward_hook(partial(record, name))
        for indices in group.split(BATCH_SIZE):
            model(trainer.task.collate(trainer.examples, indices, trainer.device).images)
        averages = {name: [torch.cat(parts).mean(dim=0)] for name, parts in seen.items()}
        return padded_rows([group], ROWS, **averages)
