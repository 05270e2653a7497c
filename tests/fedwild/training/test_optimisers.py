import copy

import pytest
import torch

from fedwild.config.sections import TrainOptions
from fedwild.training.trainer import LightSgd, optimizer_for, torch_optimizer_for


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_light_sgd_takes_pytorchs_steps_to_the_bit(momentum, same_weights):
    options = TrainOptions(momentum=momentum, weight_decay=0.01)
    torch.manual_seed(0)
    first = torch.nn.ModuleList(torch.nn.Linear(3, 3) for _ in range(3))
    inputs, ends, kinds = torch.randn(4, 5, 3), [], []
    for make in (optimizer_for, torch_optimizer_for):
        model = copy.deepcopy(first)
        slow = {"params": list(model[2].parameters()), "lr": 0.01}
        optimizer = make([{"params": list(model[:2].parameters())}, slow], options, 0.1, 2)
        for step, batch in enumerate(inputs):
            optimizer.zero_grad()
            # The middle layer has a gradient in every second step only.
            model[2](model[step % 2](model[0](batch))).square().mean().backward()
            optimizer.step()
        ends.append(model.state_dict())
        kinds.append(type(optimizer))
    assert kinds == [LightSgd, torch.optim.SGD]
    assert same_weights(*ends)
    assert not same_weights(ends[0], first.state_dict())
