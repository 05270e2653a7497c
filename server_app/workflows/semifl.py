"""SemiFL's alternate training (Diao et al., 2022)."""

from fedwild.methods.semifl import SemiFLOptions
from fedwild.plugins.contracts import Round


def take_round(options: SemiFLOptions, current: Round) -> None:
    """Sites always label with, and the run always ends on, a model that labels have just tuned."""
    if current.number == 1:
        current.train_at_server(options.server_epochs)
    if options.sites_train:
        current.train_sites()
    current.train_at_server(options.server_epochs)
