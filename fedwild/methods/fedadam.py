"""FedAdam's options."""

from fedwild.methods import AdaptiveOptions


class FedAdamOptions(AdaptiveOptions):
    """Runs Adam at the server."""
