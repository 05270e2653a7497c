"""SemiFL's options."""

from pydantic import Field

from fedwild.config.schema import Need, Round, Trait
from fedwild.methods import LabelFreeOptions


class SemiFLOptions(LabelFreeOptions):
    """Only the server has labels, and trains between rounds. Sites learn from its sure answers.

    The server's images are in `data.server_path`, and name the run's classes.
    """

    source = "Diao et al., SemiFL, NeurIPS 2022"
    task_needs = (Need.LABELS,)
    order = 3

    threshold: float = Field(default=0.95, gt=0, le=1, description="How sure an answer must be.")
    mix_weight: float = Field(default=1.0, ge=0, description="Of the loss on blended images.")
    server_epochs: int = Field(default=5, ge=1, description="The server's epochs in a round.")
    sites_train: bool = Field(default=True, description="false: the server's images alone.")

    def provides(self) -> set[Trait]:
        return super().provides() | {Trait.ORDERS_ROUND}

    def take_round(self, round: Round) -> None:
        """Sites label with, and the run ends on, a model that labels have just tuned."""
        if round.number == 1:
            round.train_at_server(self.server_epochs)
        if self.sites_train:
            round.train_sites()
        round.train_at_server(self.server_epochs)
