import pytest
import torch

from fedwild.messages.wire import weights_of
from fedwild.model_spec import ModelSpec
from fedwild.planning.compose import compose_config

CPU = torch.device("cpu")


@pytest.mark.parametrize("overrides", [[], ["methods=[deep_ensemble]"], ["task=detection"]])
def test_models_of_one_model_spec_share_no_module_tensor_or_hook(overrides):
    small = ["data.image_size=32", "model.width=0.1"]
    model_spec = ModelSpec.of(compose_config([*overrides, *small]), 3)
    built, images = model_spec.initialised(0).eval(), torch.rand(2, 3, 32, 32)
    first, second = (model_spec.loaded(weights_of(built), CPU).eval() for _ in range(2))

    for layer in first.modules():
        layer.register_forward_hook(lambda *_: pytest.fail("another model's hook"))
    for tensor in first.state_dict().values():
        tensor.zero_()

    torch.testing.assert_close(second(images).outputs, built(images).outputs, atol=1e-4, rtol=1e-4)
    assert all(each.is_meta for each in model_spec.skeleton().parameters())
