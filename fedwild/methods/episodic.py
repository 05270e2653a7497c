"""Options for episodic training."""

from fedwild.methods import EpisodeOptions


class EpisodicOptions(EpisodeOptions):
    """Learns from half of a batch in a way that also helps on the restyled other half.

    It minimises the support loss, plus the query loss after a step on the support.
    """

    source = "Li et al., Learning to Generalize (MLDG), AAAI 2018"
