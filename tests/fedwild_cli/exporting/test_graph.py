"""Every kind of model, with a guard, runs in onnxruntime as it does in PyTorch."""

import numpy as np
import pytest
import torch

from fedwild.runs.trained_model import TrainedModel

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")

slow, drill = pytest.mark.slow, pytest.mark.drill
QUICK = ("recipe=fedavg", "rounds=1", "train.epochs=1", "model.width=0.1")


@pytest.mark.parametrize(
    "overrides",
    [
        ("model=hog", "model.norm=group", "model.neck=null", "without=[mahalanobis,calibration]"),
        pytest.param(("methods=[deep_ensemble,mc_dropout]", "deep_ensemble.size=2"), marks=slow),
        pytest.param(("model=pretrained",), marks=drill),
        pytest.param(("recipe=closed_form", "rounds=0"), marks=slow),
        pytest.param(("model=pretrained", "model.frozen=false"), marks=drill),
        pytest.param(("model=resnet10", "methods=[prototypes,contours]"), marks=drill),
        pytest.param(("model=resnet18", "model.norm=group"), marks=drill),
        pytest.param(("model=wide_resnet",), marks=drill),
        pytest.param(("model=mlp",), marks=drill),
    ],
    ids=" ".join,
)
def test_the_graph_agrees_with_pytorch_at_any_batch_size(train, overrides):
    from fedwild_cli.exporting.graph import Deployed, to_onnx

    trained = TrainedModel.load(train(*QUICK, *overrides).folder)
    graph = to_onnx(Deployed(trained))
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    names = [output.name for output in session.get_outputs()]
    assert ("is_ood" in names) == ("calibration" in trained.config.methods)
    for count in (1, 7):
        pixels = np.random.default_rng(count).integers(256, size=(count, 12, 12, 3), dtype=np.uint8)
        with torch.no_grad():
            expected = trained.guarded()(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)
        for name, found in zip(names, session.run(names, {"images": pixels}), strict=True):
            np.testing.assert_allclose(found, getattr(expected, name), atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    "task", ["segmentation", "multitask", "pose", "face", "pointcloud", "multilabel", "regression"]
)
def test_no_task_takes_the_length_of_its_batch(task_run, monkeypatch, task):
    """Tracing turns a length into a constant, and is too slow to try here on every task."""
    from fedwild_cli.exporting.graph import Deployed

    model, lengths = Deployed(TrainedModel.load(task_run(task).folder)), set()
    monkeypatch.setattr(
        torch.Tensor, "__len__", lambda own: lengths.add(own.size(0)) or own.size(0)
    )
    assert {each.size(0) for each in model(model.blank(13))} == {13}
    assert 13 not in lengths
