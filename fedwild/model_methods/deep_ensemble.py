"""Builds the ensemble or, for training, one member of it."""

from collections.abc import Callable

from fedwild.methods.deep_ensemble import DeepEnsembleOptions
from models.ensemble import Ensemble
from models.network import Network


def build(options: DeepEnsembleOptions, inner: Callable[[], Network]) -> Network:
    """Return the model to use."""
    return inner() if options.as_member else Ensemble([inner() for _ in range(options.size)])
