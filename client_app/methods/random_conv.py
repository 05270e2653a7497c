"""Random convolutions (Xu et al., 2021) and small affine warps."""

from client_app.context import ClientMethod
from fedwild.methods.random_conv import RandomConvOptions
from fedwild.training.augmentation import change_some, random_filter, small_warp
from fedwild.training.task import Batch


class RandomConvClient(ClientMethod[RandomConvOptions]):
    """Changes each image by itself, so it suits DP-SGD."""

    def transform(self, batch: Batch) -> Batch:
        if self.options.warp:
            warp = small_warp(batch.images, self.options.warp, self.generator)
            batch = self.context.task.moved(batch, warp)
        share = self.options.probability
        images = change_some(batch.images, [random_filter], share, self.generator)
        return batch._replace(images=images)
