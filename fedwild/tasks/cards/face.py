"""Options for face recognition."""

from fedwild.families.identity import IdentityOptions


class FaceOptions(IdentityOptions):
    """Whether two faces are one person's."""

    module = "face"
    metrics_sent = "histograms of how alike the {model} finds pairs of {images}"
