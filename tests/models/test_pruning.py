import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from fedwild.config.sections import ModelOptions
from fedwild.data.options import InputSpec
from fedwild.discovery import part_names
from fedwild.messages import wire
from fedwild.messages.wire import weights_of
from fedwild.model_spec import ModelSpec
from fedwild.tasks.classes.options import ClassificationOptions as Classes
from models.pruning import count_parameters, narrow_widths, slice_weights, strongest_channels

CPU = torch.device("cpu")


def model_spec(name, image_size=16, **options):
    return ModelSpec(
        Classes(), ModelOptions(name=name, **options), InputSpec((image_size,) * 2), 10
    )


def pruned(design, model, ratio):
    kept = strongest_channels(design.plan(), model.state_dict(), ratio)
    return design.loaded(slice_weights(design.plan(), model.state_dict(), kept), CPU), kept


def parameters(model):
    return sum(each.numel() for each in model.parameters())


def test_resnet10_at_level_5_has_the_published_size_and_a_fifth_of_the_cost():
    design = model_spec("resnet10", 32, neck=None)
    full = design.initialised(0)
    narrow, kept = pruned(design, full, 0.8)
    assert (parameters(full), parameters(narrow)) == (4_903_242, 981_539)

    upload = wire.encode({"weights": weights_of(narrow), "kept": kept})
    assert len(upload) <= 0.23 * len(wire.encode({"weights": weights_of(full)}))

    def flops(model):
        with FlopCounterMode(display=False) as counter:
            model(torch.rand(2, 3, 32, 32))
        return counter.get_total_flops()

    assert flops(narrow) <= 0.21 * flops(full)


def test_a_resnets_added_tensors_share_a_group():
    groups = model_spec("resnet18", width=0.125).plan().producers.values()
    assert sorted(map(len, groups)) == [1] * 8 + [3] * 4
    assert [
        "backbone.0.weight",
        "backbone.3.residual.3.weight",
        "backbone.4.residual.3.weight",
    ] in groups


@pytest.mark.parametrize("name", sorted(set(part_names("models.backbones")) - {"mlp"}))
@pytest.mark.parametrize("neck", [None, 16])
def test_a_sliced_model_equals_the_full_one_with_dropped_channels_zeroed(name, neck):
    design = model_spec(name, width=0.25, neck=neck)
    full = design.initialised(1).eval()
    norms = {key: each for key, each in full.named_modules() if isinstance(each, nn.BatchNorm2d)}
    generator = torch.Generator().manual_seed(0)
    for norm in norms.values():
        for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            tensor.data = torch.rand(tensor.shape, generator=generator) * 0.5 + 0.25
    narrow, kept = pruned(design, full, 0.6)
    images = torch.rand(4, 3, 16, 16, generator=generator)
    unmasked = full(images).outputs

    for key, norm in norms.items():
        mask = torch.zeros(norm.num_features)
        mask[kept[design.plan().axes[f"{key}.weight"][0]]] = 1
        norm.weight.data *= mask
        norm.bias.data *= mask

    torch.testing.assert_close(
        narrow.eval()(images).outputs, full(images).outputs, atol=1e-5, rtol=1e-5
    )
    assert not torch.allclose(unmasked, full(images).outputs, atol=1e-3)


@pytest.mark.parametrize("name", part_names("models.backbones"))
@pytest.mark.parametrize("ratio", [0.2, 0.4, 0.6, 0.8])
def test_the_ratio_is_the_share_of_parameters_removed_even_with_a_neck(name, ratio):
    plan = model_spec(name).plan()
    share = count_parameters(plan, narrow_widths(plan, ratio)) / count_parameters(plan, plan.widths)
    assert share == pytest.approx(1 - ratio, abs=0.02 if name == "small_cnn" else 0.015)


def test_the_small_cnn_keeps_whole_vectors_of_channels_unless_it_is_too_narrow():
    def widths(ratio, **shape):
        plan = model_spec("small_cnn", neck=None, **shape).plan()
        return list(narrow_widths(plan, ratio).values())

    # The square root of a fifth gives 14, 29, 43 and 57.
    assert widths(0.8) == [16, 32, 40, 56]
    assert widths(0.8, width=0.5) == [7, 14, 21, 29]
    assert widths(0, width=1.1) == [35, 70, 106, 141]


@pytest.mark.parametrize("name", part_names("models.backbones"))
def test_an_extreme_ratio_leaves_a_channel_everywhere_and_the_latent_space_whole(name):
    design = model_spec(name, width=0.1)
    narrow, kept = pruned(design, design.initialised(0), 0.9999)
    assert {len(indices) for indices in kept.values()} == {1}
    latents, outputs, _ = narrow(torch.rand(2, 3, 16, 16))
    assert (latents.shape, outputs.shape) == ((2, 128), (2, 10))


def test_channels_are_ranked_by_l1_norm_with_ties_to_the_lower_index():
    design = model_spec("small_cnn", width=6 / 32, neck=None)
    weights = design.initialised(0).state_dict()
    weights["backbone.0.weight"][:] = torch.tensor([1.0, 1, 1, 1, -3, 0]).view(6, 1, 1, 1)
    assert strongest_channels(design.plan(), weights, 0.75)["backbone.0"].tolist() == [0, 1, 4]


def test_large_images_get_a_strided_stem_and_still_prune():
    design = model_spec("resnet18", 96, width=0.125)
    narrow, _ = pruned(design, design.initialised(0), 0.8)
    assert narrow.backbone(torch.rand(2, 3, 96, 96)).shape[2:] == (3, 3)
