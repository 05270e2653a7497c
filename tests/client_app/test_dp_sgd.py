import numpy as np
import pytest
import torch
from torch.nn import functional

from client_app.methods.dp_sgd import OneByOneStepper, PrivateStepper
from fedwild.config.sections import ModelOptions, TrainOptions
from fedwild.data.options import InputSpec
from fedwild.discovery import part_names
from fedwild.messages.wire import weights_of
from fedwild.model_spec import ModelSpec
from fedwild.planning.compose import compose_config
from fedwild.privacy.accounting import Mechanism
from fedwild.privacy.noise import Noise
from fedwild.tasks.classes.options import ClassificationOptions as Classes
from fedwild.tasks.classes.task import Classification
from fedwild.training.trainer import Trainer

CPU, TASK = torch.device("cpu"), Classification(Classes(), "ab", InputSpec((8, 8)))


class Images:
    def __init__(self, count):
        rng = np.random.default_rng(0)
        self.all = rng.integers(256, size=(20, 8, 8, 3), dtype=np.uint8)[:count]
        self.labels = np.arange(count) % 2

    def __len__(self):
        return len(self.labels)

    def annotations(self, indices):
        return {}

    def pixels(self, indices):
        return self.all[indices]


def new_model(name="small_cnn"):
    design = ModelSpec(
        Classes(), ModelOptions(name=name, width=0.25, norm="group"), InputSpec((8, 8)), 2
    )
    return design.loaded(weights_of(design.initialised(0)), CPU)


def flat(model):
    return torch.cat([each.detach().flatten() for each in model.parameters()])


def private_change(model, count, mechanism, clip_norm=0.1, batch_size=1, kind=PrivateStepper):
    """Return the parameters' change under plain SGD with a learning rate of 1."""
    options = TrainOptions(epochs=1, batch_size=batch_size, momentum=0, weight_decay=0)
    stepper, before = kind(mechanism, clip_norm, Noise.seeded(0)), flat(model)
    Trainer(model, TASK, Images(count), options, 1.0, torch.Generator(), CPU, (), stepper).fit()
    return flat(model) - before


@pytest.mark.parametrize("name", part_names("models.backbones"))
def test_every_model_steps_by_the_sum_of_gradients_clipped_one_image_at_a_time(name):
    expected = 0
    for index in range(4):
        model, batch = new_model(name), TASK.collate(Images(4), torch.tensor([index]), CPU)
        functional.cross_entropy(model(batch.images).outputs, batch.labels).backward()
        gradient = torch.cat([each.grad.flatten() for each in model.parameters()])
        assert gradient.norm() > 0.1
        expected -= gradient * 0.1 / gradient.norm() / 4
    for kind in (PrivateStepper, OneByOneStepper):
        change = private_change(new_model(name), 4, Mechanism(1e-9), batch_size=4, kind=kind)
        torch.testing.assert_close(change, expected, atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize("name", part_names("models.backbones"))
def test_with_group_norm_outputs_depend_on_the_image_and_not_on_its_batch(name):
    model, images = new_model(name), torch.rand(3, 3, 8, 8)
    outputs = model(images).outputs
    torch.testing.assert_close(outputs[:1], model(images[:1]).outputs, atol=1e-5, rtol=1e-4)
    assert not torch.allclose(outputs[0], outputs[1])


@pytest.mark.parametrize("count", range(6))
def test_one_more_image_moves_a_step_by_at_most_the_clipping_norm(count):
    without, with_it = (private_change(new_model(), n, Mechanism(1e-9)) for n in (count, count + 1))
    assert 0.05 < (with_it - without).norm() <= 0.1 + 1e-5


def test_a_model_that_gives_nan_gradients_cannot_expose_an_image():
    def change(count):
        model = new_model()
        model.head.weight.data *= 1e38
        model.neck.weight.data *= 1e5
        return private_change(model, count, Mechanism(1e-9))

    assert (change(1) - change(0)).norm() <= 0.1 + 1e-5


@pytest.mark.parametrize("kind", [PrivateStepper, OneByOneStepper])
@pytest.mark.parametrize("rate", [1e-6, 0.1])
def test_every_step_adds_the_noise_once_even_to_an_empty_batch(kind, rate):
    change = private_change(new_model(), 20, Mechanism(3.0, rate, steps=25), 0.5, 2, kind)
    assert float(change.std()) == pytest.approx(3.0 * 0.5 * 25**0.5 / 2, rel=0.03)


def test_batches_are_poisson_samples():
    stepper = PrivateStepper(Mechanism(1.0, sample_rate=0.2, steps=4000), 1, Noise.seeded(0))
    options = TrainOptions(epochs=2)
    trainer = Trainer(new_model(), TASK, Images(20), options, 1.0, torch.Generator(), CPU)
    sizes = [len(indices) for indices in stepper.epoch(trainer)]
    assert len(sizes) == 2000
    assert (np.mean(sizes), np.var(sizes)) == pytest.approx((4, 3.2), rel=0.08)


def test_the_noise_suits_the_target_by_opacus_own_calibration():
    from opacus.accountants.utils import get_noise_multiplier

    config = compose_config(["recipe=fedavg", "methods=[dp_sgd]", "dp_sgd.epsilon=3", "rounds=5"])
    mechanism = config.methods["dp_sgd"].round_mechanism(config, count=320)
    expected = get_noise_multiplier(target_epsilon=3, target_delta=1e-5, sample_rate=0.1, steps=100)
    assert (mechanism.sample_rate, mechanism.steps) == (0.1, 20)
    assert mechanism.noise_multiplier == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("prune_at", ["site", "server"])
def test_it_trains_pruned_and_augmented_models_to_the_target(train, prune_at):
    methods = ("methods=[dp_sgd,dapperfl,random_conv]", f"dapperfl.prune_at={prune_at}")
    sites = train("recipe=fedavg", *methods, "sites.levels=[1,5]").summary["sites"]
    assert all(site["rounds_joined"] == 2 and 7.9 < site["epsilon"] <= 8 for site in sites.values())
