"""MocoSFL at a site (Li et al., 2023)."""

from client_app.methods.split import SplitLearningClient
from fedwild.methods.mocosfl import MocoSFLOptions
from fedwild.training.task import Batch
from fedwild.training.views import two_views


class MocoSFLClient(SplitLearningClient[MocoSFLOptions]):
    """Queries and keys pass the same front. Only the server's half has a slower copy."""

    def transform(self, batch: Batch) -> Batch:
        return two_views(batch, self.options, self.generator)
