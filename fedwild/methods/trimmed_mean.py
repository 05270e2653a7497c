"""Options for coordinate-wise trimmed mean."""

from pydantic import Field

from fedwild.methods import RankingOptions


class TrimmedMeanOptions(RankingOptions):
    """Drops each weight's highest and lowest changes, and averages the rest by the sites' sizes.

    Only the sites that trained a weight count, whatever `dapperfl.aggregation` says. The server
    holds all of a round's updates at once.
    """

    neutral = {"trim": 0}

    trim: float = Field(
        default=0.2, ge=0, lt=0.5, description="The share dropped at each end, rounded down."
    )
