"""A run's settings: their schema, how Hydra composes them, and which combinations are sound."""
