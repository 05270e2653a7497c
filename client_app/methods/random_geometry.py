"""Random flips, turns, zooms and crops."""

from client_app.context import ClientMethod
from fedwild.methods.random_geometry import RandomGeometryOptions
from fedwild.training.geometry import Geometry
from fedwild.training.task import Batch


class RandomGeometryClient(ClientMethod[RandomGeometryOptions]):
    """Changes each image by itself, so it suits DP-SGD."""

    def transform(self, batch: Batch) -> Batch:
        return Geometry(self.context.task, self.options, self.generator).transform(batch)
