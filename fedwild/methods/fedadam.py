"""FedAdam's options."""

from fedwild.families.server_optimisers import AdaptiveOptions


class FedAdamOptions(AdaptiveOptions):
    """Runs Adam at the server."""
