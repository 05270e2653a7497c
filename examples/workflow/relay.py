"""fedwild run plugins=[examples/workflow/relay.py] recipe=fedavg methods=[relay]"""

import fedwild


class Relay(fedwild.Workflow):
    """Passes the model from site to site (Chang et al., 2018), and in the last rounds averages."""

    averaged_rounds: int = 1

    def take_round(self, round):
        if round.number > round.rounds - self.averaged_rounds:
            round.train_sites()
        else:
            for site in round.sites:
                round.train_sites([site])
