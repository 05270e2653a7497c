"""MocoSFL at a site (Li et al., 2023)."""

from client_app.split import SplitPart
from fedwild.methods.mocosfl import MocoSFLOptions
from fedwild.tasks.batch import Batch
from fedwild.training.views import two_views


class MocoSFLClient(SplitPart[MocoSFLOptions]):
    """Queries and keys pass the same front. Only the server's half has a slower copy."""

    def transform(self, batch: Batch) -> Batch:
        return two_views(batch, self.options, self.generator)
