"""FedYogi's options."""

from fedwild.methods import AdaptiveOptions


class FedYogiOptions(AdaptiveOptions):
    """Runs Yogi at the server: Adam whose step sizes grow back more slowly."""
