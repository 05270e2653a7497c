"""The ways to divide several targets among encoders."""

import copy
import itertools

import pytest
import torch

from client_app.methods.fedmtl import affinity
from fedwild.model_spec import ModelSpec
from fedwild.planning.compose import compose_config
from fedwild.training.task import Batch, load_task
from strategies.methods.fedmtl import best_route

TARGETS = "multitask.targets=[segmentation,depth,edge_texture]"
QUICK = (TARGETS, "rounds=3", "train.epochs=1", "train.max_steps=2", "without=[foogd]")


def test_affinity_is_what_a_real_step_on_a_copy_of_the_model_does():
    config = compose_config(
        ["task=multitask", "multitask.targets=[depth,autoencoder]", "data.image_size=16"]
    )
    task, model = load_task(config, []), ModelSpec.of(config, 0).initialised(0).eval()
    images = torch.rand(3, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    batch = Batch(images, torch.zeros(3), {"depth": images[:, 0, :, :, None] + 0.5})

    def losses(network):
        return task.target_losses(network(images), batch).mean(dim=1)

    expected = []
    for target in range(2):
        stepped = copy.deepcopy(model)
        losses(stepped)[target].backward()
        torch.optim.SGD(stepped.trunks.parameters(), lr=0.5).step()
        expected.append(1 - losses(stepped) / losses(model))

    measured = affinity(model, task, batch, step_size=0.5)
    assert measured.abs().min() > 1e-5
    torch.testing.assert_close(measured.float(), torch.stack(expected), atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize("groups", [(0, 1, 0, 1, 1), (0, 0, 1, 2, 1, 2), (0, 1, 1, 1)])
def test_targets_that_help_one_another_end_up_together(groups):
    gains = torch.tensor([[1.0 if a == b else -0.2 for b in groups] for a in groups])
    noise = 0.1 * torch.rand(gains.shape, generator=torch.Generator().manual_seed(0))
    assert best_route(gains + noise + 5 * torch.eye(len(groups)), max(groups) + 1) == list(groups)


@pytest.mark.parametrize(
    ("method", "encoders"), [("fedmtl", 2), pytest.param("one_by_one", 3, marks=pytest.mark.drill)]
)
def test_each_group_has_its_own_encoder_and_resuming_changes_nothing(
    train_and_resume, task_overrides, method, encoders
):
    overrides = (*task_overrides("multitask"), *QUICK, f"methods=[{method}]")
    run, resumed = train_and_resume(*overrides)

    assert len(set(run.weights["route"].tolist())) == encoders
    name = "trunks.0.context.weight"
    copies = [run.weights[name.replace("0", str(index), 1)] for index in range(encoders)]
    assert not any(a.equal(b) for a, b in itertools.combinations(copies, 2))
    assert resumed.folder.model_file.read_bytes() == run.folder.model_file.read_bytes()
