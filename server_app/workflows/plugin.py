"""A user's workflow."""

from fedwild.plugins.contracts import Round, Workflow


def take_round(options: Workflow, current: Round) -> None:
    """Leave the round to it."""
    options.take_round(current)
