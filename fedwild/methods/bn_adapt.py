"""Options for test-time BatchNorm."""

from fedwild.methods import AdaptingOptions


class BNAdaptOptions(AdaptingOptions):
    """Measures BatchNorm's statistics on the unlabelled test images, before answering on them."""

    source = "Schneider et al., Covariate Shift Adaptation, NeurIPS 2020"
    needs_whole_step = False
    neutral = {}
