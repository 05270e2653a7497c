"""Uneven light, and a worse lens and sensor."""

from client_app.methods import SitePart
from fedwild.methods.random_optics import Card
from fedwild.tasks.batch import Batch
from fedwild.training.augmentation import draw_subset, editable
from fedwild.training.optics import random_lens, random_light


class Part(SitePart[Card]):
    """Changes each image by itself, so it suits DP-SGD."""

    def transform(self, batch: Batch) -> Batch:
        images = editable(batch.images)
        for change in (random_light, random_lens):
            if len(chosen := draw_subset(len(images), self.options.probability, self.generator)):
                images[chosen] = change(images[chosen], self.generator)
        return batch._replace(images=images)
