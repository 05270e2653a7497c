"""Options for person re-identification."""

from fedwild.families.identity import IdentityOptions


class ReIDOptions(IdentityOptions):
    """Finding a person again in another camera's images."""

    module = "reid"
    metrics_sent = "summed ranks and precisions of the searches of the {model} among {images}"
