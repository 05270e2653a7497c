"""timm's networks, pruned. The oracle is the whole network with what was dropped switched off."""

import copy

import pytest
import timm
import torch
from torch import nn

from models.channel_groups import plan_channels
from models.encoders import Encoder, TunedBackbone
from models.network import Classifier
from models.pruning import load_resized, slice_weights, strongest_channels

IMAGES = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def classifier(architecture, **arguments):
    torch.manual_seed(0)
    encoder = Encoder(architecture, arguments, 32)
    return Classifier(TunedBackbone(encoder, encoder.eval()(IMAGES).shape[1]), 5, 16)


def pruned(model, ratio):
    plan, narrow = plan_channels(model, 32), copy.deepcopy(model)
    kept = strongest_channels(plan, model.state_dict(), ratio)
    load_resized(narrow, slice_weights(plan, model.state_dict(), kept))
    return narrow, kept, plan


def size(model):
    return sum(each.numel() for each in model.parameters())


def dropped(count, kept):
    return sorted(set(range(count)) - set(kept.tolist()))


@pytest.mark.parametrize(
    "architecture",
    ["mobilenetv3_small_050", "convnext_atto", "regnety_002", "test_resnet", "test_byobnet"],
)
def test_the_weakest_level_of_a_cnn_has_a_fifth_of_its_weights_and_trains(architecture):
    narrow, _, _ = pruned(full := classifier(architecture), 0.8)
    narrow.train()(IMAGES).outputs.square().sum().backward()
    assert size(narrow) / size(full) == pytest.approx(0.2, abs=0.02)
    assert all(each.grad.isfinite().all() for each in narrow.parameters())


@torch.no_grad()
def test_a_pruned_mobilenet_is_the_whole_one_without_the_dropped_channels():
    full = classifier("mobilenetv3_small_050")
    for layer in (each for each in full.modules() if isinstance(each, nn.BatchNorm2d)):
        layer.momentum = 1
    full.train()(torch.rand(16, 3, 32, 32))
    narrow, kept, plan = pruned(full.eval(), 0.6)
    whole = full(IMAGES).outputs
    # Only a layer that mixes channels can pass one on, so its inputs are switched off.
    for name, axes in plan.axes.items():
        if 1 in axes:
            weight = full.get_parameter(name)
            weight[:, dropped(weight.shape[1], kept[axes[1]])] = 0
    torch.testing.assert_close(narrow(IMAGES).outputs, full(IMAGES).outputs, atol=1e-4, rtol=1e-3)
    assert not torch.allclose(narrow(IMAGES).outputs, whole, atol=1e-2)


@torch.no_grad()
def test_a_pruned_transformer_is_the_whole_one_without_its_weakest_heads_and_units():
    full = classifier("vit_tiny_patch16_224", depth=2).eval()
    blocks = full.backbone.encoder.network.blocks
    for block in blocks:
        block.attn.qkv.bias.normal_()
        block.attn.qkv.weight.view(3, 3, 64, -1)[:, 1] *= 0.5
    narrow, kept, _ = pruned(full, 0.3)
    for at, block in enumerate(blocks):
        path = f"backbone.encoder.network.blocks.{at}"
        assert kept[f"{path}.attn.qkv"].tolist() == [0, 2]
        block.attn.proj.weight[:, 64:128] = 0
        block.mlp.fc2.weight[:, dropped(768, kept[f"{path}.mlp.fc1"])] = 0
    torch.testing.assert_close(narrow(IMAGES).outputs, full(IMAGES).outputs)
    assert size(narrow) / size(full) == pytest.approx(0.7, abs=0.03)


@torch.no_grad()
def test_taking_the_stride_out_of_a_shortcut_changes_nothing():
    torch.manual_seed(0)
    published, ours = (
        timm.create_model("resnet18", num_classes=0).eval(),
        classifier("resnet18").eval(),
    )
    torch.testing.assert_close(ours.backbone.encoder.network(IMAGES), published(IMAGES))
