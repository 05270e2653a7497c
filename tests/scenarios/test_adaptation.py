"""Adapting to unlabelled test images, and tuning a frozen transformer."""

import copy
import json
import math

import numpy as np
import pytest
import torch
from PIL import Image

import fedwild
from fedwild.adaptation import adapt_batch_norm
from fedwild.methods.bn_adapt import BNAdaptOptions
from fedwild.model_spec import ModelSpec
from fedwild.planning.compose import compose_config
from fedwild.runs.trained_model import TrainedModel
from fedwild.training.contrast import contrastive_loss
from fedwild.training.task import to_images

CPU = torch.device("cpu")


def test_without_a_prior_it_is_batch_norm_on_the_test_images():
    model = ModelSpec.of(compose_config(["recipe=fedavg", "model.width=0.2"]), 3).initialised(0)
    pixels = np.random.default_rng(0).integers(256, size=(20, 12, 12, 3), dtype=np.uint8)
    expected, halfway = copy.deepcopy(model).train()(to_images(pixels, CPU)), copy.deepcopy(model)

    adapt_batch_norm(BNAdaptOptions(prior=0), model, pixels)
    adapt_batch_norm(BNAdaptOptions(prior=20), halfway, pixels)

    torch.testing.assert_close(
        model(to_images(pixels, CPU)).outputs, expected.outputs, atol=1e-4, rtol=0
    )
    torch.testing.assert_close(halfway.backbone[2].running_mean, model.backbone[2].running_mean / 2)


def test_the_contrastive_loss_on_three_directions():
    points = torch.tensor([[1.0, 0], [2, 0], [0, 1], [0, 3]])
    expected = -math.log(math.e**2 / (math.e**2 + 2))
    assert float(contrastive_loss(points, torch.tensor([5, 5, 7, 7]), 0.5)) == pytest.approx(
        expected
    )


@pytest.fixture(scope="module")
def faded(tmp_path_factory, stripes):
    root = tmp_path_factory.mktemp("faded")
    for domain in ("paper", "rust"):
        for file in (stripes / domain).rglob("*.png"):
            (root / file.parent.name).mkdir(exist_ok=True)
            Image.open(file).point(lambda v: 120 + v // 16).save(
                root / file.parent.name / f"{domain}{file.name}"
            )
    return root


@pytest.mark.parametrize("recipe", ["bn_adapt", "fedicon"])
def test_predict_and_evaluate_adapt_and_still_flag(train, command, faded, recipe):
    quick = ["fedicon.test_steps=3", "fedicon.min_crop_share=0.9"] * (recipe == "fedicon")
    longer = ("rounds=5", "train.batch_size=8", "model.width=0.4", f"{recipe}.prior=0")
    run = train(f"recipe={recipe}", *longer, *quick).folder.path
    stored = (run / "model.safetensors").read_bytes()

    adapted, plain = (
        json.loads(command("evaluate", run, faded, "--json", *flags)[1])["metrics"]
        for flags in ([], ["--adapt", "none"])
    )
    lines = [
        json.loads(line)
        for line in command("predict", run, faded, "--format", "jsonl")[1].splitlines()
    ]

    assert adapted["accuracy"] > plain["accuracy"] + 0.2
    assert adapted["flagged"] == plain["flagged"] > 0.5
    assert (
        np.mean([f"/{each['label']}/" in each["path"] for each in lines]) > plain["accuracy"] + 0.2
    )
    assert [each["label"] for each in fedwild.load(run).predict(faded)] == [
        each["label"] for each in lines
    ]
    assert (run / "model.safetensors").read_bytes() == stored


def test_a_model_without_batch_norm_cannot_adapt(train, command, faded):
    run = train("recipe=fedavg", "model.norm=group", "rounds=1").folder.path
    code, _, errors = command("predict", run, faded, "--adapt", "bn_adapt")
    assert (code, "has none" in errors) == (2, True)


def test_lora_is_the_encoder_with_the_product_added_to_its_weights(train):
    run = train("recipe=lora", "lora.rank=2", "train.lr=0.02")
    model = TrainedModel.load(run.folder).model_spec.loaded(run.weights, CPU).eval()
    images = torch.rand(4, 3, 12, 12, generator=torch.Generator().manual_seed(0))

    merged = copy.deepcopy(model.backbone.loaded_encoder(CPU))
    frozen = torch.nn.functional.layer_norm(merged(images * 2 - 1), [16])
    for index, block in enumerate(merged.network.blocks):
        up, down = (run.weights[f"backbone.terms.{index}.{name}.weight"] for name in ("up", "down"))
        block.attn.qkv.weight += up @ down
    expected = torch.nn.functional.layer_norm(merged(images * 2 - 1), [16])

    torch.testing.assert_close(model(images).features, expected, atol=1e-4, rtol=0)
    assert (expected - frozen).abs().max() > 1e-2
    sent = {name.split(".")[1] for *_, reply in run.messages("train") for name in reply["weights"]}
    assert sent == {"terms", "weight", "bias"}
