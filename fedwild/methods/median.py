"""Options for coordinate-wise median."""

from fedwild.methods import RankingOptions


class MedianOptions(RankingOptions):
    """Takes each weight's median change, which a minority of bad sites cannot drag far.

    Only the sites that trained a weight count, whatever `dapperfl.aggregation` says. The server
    holds all of a round's updates at once.
    """
