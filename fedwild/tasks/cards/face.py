"""The card of face recognition."""

from fedwild.families.identity import IdentityCard


class Card(IdentityCard):
    """Whether two faces are one person's."""

    module = "face"
    metrics_sent = "histograms of how alike the {model} finds pairs of {images}"
