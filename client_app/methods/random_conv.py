"""Random convolutions (Xu et al., 2021) and small affine warps."""

from client_app.methods import SitePart
from fedwild.methods.random_conv import Card
from fedwild.tasks.batch import Batch
from fedwild.training.augmentation import draw_subset, random_filter
from fedwild.training.geometry import small_warp
from fedwild.training.trainer import Trainer


class Part(SitePart[Card]):
    """Changes each image by itself, so it suits DP-SGD."""

    def set_up(self, trainer: Trainer) -> None:
        self._generator = self.visit.generator("random_conv")

    def transform(self, batch: Batch) -> Batch:
        images = batch.images.clone()
        if self.options.warp:
            warp = small_warp(images, self.options.warp, self._generator)
            batch = self.visit.task.moved(batch, warp)
            images.copy_(batch.images)
        chosen = draw_subset(len(images), self.options.probability, self._generator)
        if len(chosen):
            images[chosen] = random_filter(images[chosen], self._generator)
        return batch._replace(images=images)
