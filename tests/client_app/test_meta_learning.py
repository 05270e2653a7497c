import pytest
import torch
from torch.nn import functional

from fedwild.training.episodes import loss_ahead


def test_the_look_ahead_has_second_derivatives():
    theta = torch.tensor(1.0, requires_grad=True)
    ahead = loss_ahead({"theta": theta}, theta**2, lambda moved: (moved["theta"] - 1) ** 2 / 2, 0.1)
    [maml] = torch.autograd.grad(ahead, theta, retain_graph=True)
    [episodic] = torch.autograd.grad(theta**2 + ahead, theta)
    assert (float(maml), float(episodic)) == pytest.approx((-0.16, 1.84))


@pytest.mark.parametrize(("name", "support_weight"), [("maml", 0), ("episodic", 1)])
def test_a_step_descends_the_loss_of_a_model_that_really_stepped_ahead(bench, name, support_weight):
    made = bench(name, f"{name}.inner_lr=0.05", f"{name}.restyle=false")
    batch = made.batch()
    batch = batch._replace(images=batch.images.double())

    def by_hand(nudge):
        model = made.part.context.model().double().train()
        model.neck.weight.data[0, 0] += nudge
        support = functional.cross_entropy(model(batch.images[::2]).outputs, batch.labels[::2])
        support.backward()
        statistics = model.backbone[2].running_mean.clone()
        torch.optim.SGD(model.parameters(), lr=0.05).step()
        query = functional.cross_entropy(model(batch.images[1::2]).outputs, batch.labels[1::2])
        return (query + support_weight * support).item(), statistics

    made.model.double()
    loss = made.trainer.stepper.loss(made.trainer, batch)
    loss.backward()
    (expected, statistics), (nudged, _) = by_hand(0), by_hand(1e-7)
    assert loss.item() == pytest.approx(expected)
    assert made.model.neck.weight.grad[0, 0].item() == pytest.approx(
        (nudged - expected) / 1e-7, rel=1e-3
    )
    assert made.model.backbone[2].running_mean.equal(statistics)
