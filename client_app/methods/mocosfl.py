"""MocoSFL's client half (Li et al., 2023)."""

from client_app.split import SplitPart
from fedwild.methods.mocosfl import Card
from fedwild.tasks.batch import Batch
from fedwild.training.views import two_views


class Part(SplitPart[Card]):
    """Queries and keys pass the same front. Only the server's half has a slower copy."""

    def transform(self, batch: Batch) -> Batch:
        return two_views(batch, self.options, self.generator)
