"""Uneven light, and a worse lens and sensor."""

from client_app.methods import ClientMethod
from fedwild.methods.random_optics import RandomOpticsOptions
from fedwild.tasks.batch import Batch
from fedwild.training.augmentation import change_some
from fedwild.training.optics import random_lens, random_light


class RandomOpticsClient(ClientMethod[RandomOpticsOptions]):
    """Changes each image by itself, so it suits DP-SGD."""

    def transform(self, batch: Batch) -> Batch:
        share = self.options.probability
        images = change_some(batch.images, [random_light, random_lens], share, self.generator)
        return batch._replace(images=images)
