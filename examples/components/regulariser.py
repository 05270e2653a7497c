"""fedwild run plugins=[examples/components/regulariser.py] methods=[humility]"""

import fedwild


class Humility(fedwild.Method):
    """Penalises overconfident answers (Pereyra et al., 2017)."""

    weight: float = 0.1

    def penalty(self, model, batch, forward):
        logs = forward.outputs.log_softmax(dim=1)
        return self.weight * (logs.exp() * logs).sum(dim=1).mean()
