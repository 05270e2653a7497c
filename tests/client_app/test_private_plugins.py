"""A user's model takes a private step, or is refused before launch."""

import textwrap

import pytest
import torch
import yaml

from fedwild.errors import InputError
from fedwild.model_spec import ModelSpec
from fedwild.planning.compose import compose_config

TEMPLATE = """
import torch
from torch import nn

class _Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(()))
        self.scale, self.hidden, self.calls = nn.Parameter(torch.ones(())), 0.0, 0

    def forward(self, x):
{forward}
        return x * self.scale

def mine() -> nn.Module:
    return {model}
"""
LAYERS = "nn.Sequential(nn.Conv2d(3, 4, 3), {}, nn.ReLU(inplace=True))"
ODD = LAYERS.format("_Odd()")
PRIVATE = ("recipe=private", "model=mine", "without=[dapperfl]")


@pytest.fixture
def plugin(tmp_path):
    def write(model=ODD, forward="pass", header=""):
        code = TEMPLATE.format(model=model, forward=textwrap.indent(forward, " " * 8))
        (file := tmp_path / "mine.py").write_text(header + code)
        return f"plugins=[{file}]"

    return write


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ({"model": LAYERS.format("nn.InstanceNorm2d(4, track_running_stats=True)")}, "1.running_m"),
        ({"forward": "self.seen += x.detach().mean()"}, "changes 1.seen"),
        ({"forward": "if not self.training: self.seen = x.detach().max()"}, "changes 1.seen"),
        ({"forward": "self.scale.data += x.detach().mean()"}, "changes 1.scale"),
        ({"forward": "self.hidden += x.mean().item()\nx = x + self.hidden"}, "saw before"),
        ({"forward": "x = x - x.mean(0)"}, "others in the batch"),
        ({"forward": "x = x.mean((2, 3)).squeeze().flatten(1)"}, "one image at a time"),
        (
            {"model": "nn.Sequential(nn.Flatten(), nn.LazyLinear(1), nn.BatchNorm1d(1))"},
            "would erase the input of the model's '2'",
        ),
    ],
)
def test_a_model_that_dp_cannot_cover_is_refused_before_launch(plugin, parts, reason):
    with pytest.raises(InputError, match=reason):
        compose_config([plugin(**parts), *PRIVATE])


@pytest.mark.parametrize("affine", [True, False])
def test_batch_norm_gives_way_and_no_running_statistic_leaves(plugin, train, affine):
    run = train(plugin(LAYERS.format(f"nn.BatchNorm2d(4, affine={affine})")), *PRIVATE, "rounds=1")
    sent = [reply["weights"] for _, _, reply in run.messages("train")]
    assert len(sent) == 3
    assert not [name for weights in sent for name in weights if "running" in name]


def test_state_that_changes_only_later_is_put_back(plugin, train):
    late = "self.calls += 1\nif self.calls > 15: self.seen += x.detach().abs().mean()"
    run = train(plugin(forward=late), *PRIVATE, "rounds=1")
    sent = [reply["weights"] for _, _, reply in run.messages("train")]
    assert [float(weights["backbone.1.1.seen"]) for weights in sent] == [0, 0, 0]
    assert all(float(weights["backbone.1.1.scale"]) != 1 for weights in sent)


def test_a_torchvision_resnet_trains_privately(plugin, train):
    header = """
from torchvision.models.resnet import BasicBlock, ResNet

def _small():
    net = ResNet(BasicBlock, [1, 1, 1, 1])
    net.layer2 = net.layer3 = net.layer4 = net.fc = nn.Identity()
    return net
"""
    settings = ("rounds=1", "train.epochs=1", "data.max_per_site=10", "sites.levels=[1,3]")
    run = train(plugin("_small()", header=header), "recipe=private", "model=mine", *settings)
    for _, asked, reply in run.messages("train"):
        name = "backbone.1.layer1.0.conv1.weight"
        assert torch.isfinite(reply["weights"][name]).all()
        assert not reply["weights"][name].equal(asked["weights"][name])
    assert [7.9 < site["epsilon"] <= 8 for site in run.summary["sites"].values()] == [True] * 3


def test_a_model_that_0_1_0_stored_keeps_its_layers_and_is_not_trained_privately(plugin, train):
    named = plugin(LAYERS.format("nn.BatchNorm2d(4)"))
    settings = ("recipe=fedavg", "model=mine", "model.norm=group", "rounds=1")
    run = train(named, *settings, "model.keeps_own_norm=true")
    stored = yaml.safe_load(run.folder.config_file.read_text())
    del stored["model"]["keeps_own_norm"]
    config = run.folder.config_from(stored)
    assert "backbone.1.1.running_mean" in run.weights
    assert ModelSpec.of(config, 3).skeleton().state_dict().keys() == run.weights.keys()
    with pytest.raises(InputError, match="running_mean"):
        compose_config(["methods=[dp_sgd]"], config)
