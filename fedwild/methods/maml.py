"""Options for second-order MAML."""

from fedwild.methods import EpisodeOptions


class MAMLOptions(EpisodeOptions):
    """Minimises the loss on restyled images after a step on others, with second derivatives.

    The finished model is scored as it is. It is not adapted on the new site's labels.
    """

    source = "Finn et al., Model-Agnostic Meta-Learning, ICML 2017"
