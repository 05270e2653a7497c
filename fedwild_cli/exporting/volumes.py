"""The export of a model of volumes.

For `segmentation3d` and `classification3d`, `model.onnx` takes one standardised `patch`, shaped
(1, modalities, x, y, z). A classifier gives the outputs of a classifier of images, without
`variance` and `epistemic`. A segmenter gives `logits` for each voxel, and the detector's outputs,
which mean something only if the patch is a whole scan that was shrunk to fit.

`predict.py` does the rest, and needs only onnxruntime and nibabel. It turns a scan upright, applies
the intensity rule and resamples. For a segmenter it slides the patch over the scan, and `--out DIR`
writes masks, and any margins, with each scan's own geometry. It reads NIfTI only. It names and
refuses DICOM, and files whose axes are sheared, as by a tilted gantry.

Before it writes anything, the command runs `predict.py` beside `fedwild predict` on a made-up scan
with other axes and another spacing. It refuses if a number differs by more than 0.001 (relative,
above 1), or if the masks differ in more than 0.1% of their voxels.
"""

import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import nibabel
import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from fedwild import __version__
from fedwild.documents import Notes
from fedwild.errors import FedWildError
from fedwild.messages.wire import stamp_of
from fedwild.runs.folder import RunFolder
from fedwild.runs.predictor import Predictor
from fedwild.runs.trained_model import TrainedModel
from fedwild.runs.volume_classifier import VolumeClassifier
from fedwild.runs.volume_predictor import VolumePredictor
from fedwild.tasks.volumes import reduction, sliding_windows
from fedwild.tasks.volumes.options import ScanOptions
from fedwild.tasks.volumes.task import VolumeSegmentation
from fedwild.training.task import load_task
from fedwild.trust.guard import STAMPS
from fedwild_cli.exporting import volume_example
from fedwild_cli.exporting.bundle import FORMAT, ExportFolder
from fedwild_cli.exporting.tracing import traced
from fedwild_cli.exporting.volume_card import volume_card
from server_app.report.record import Record

INPUT = "patch"
TOLERANCE = 1e-3
"""Wider than for images, since normalising sums millions of voxels in float32."""


class DeployedOnPatches(nn.Module):
    """Takes one standardised patch. Without thresholds, a classifier gives no decisions."""

    def __init__(self, trained: TrainedModel) -> None:
        super().__init__()
        self.model, task = trained.guarded(), load_task(trained.config, trained.classes)
        self.prior = task.prior if isinstance(task, VolumeSegmentation) else None
        self.blank = torch.zeros(1, task.input.channels, *task.input.shape)
        self.eval().requires_grad_(False)

    def forward(self, patch: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.answers(patch).values())

    def answers(self, patch: Tensor) -> dict[str, Tensor]:
        """Return the graph's outputs by name."""
        (forward, reading), guard = self.model.probe.observe(patch), self.model.guard
        classifies = self.prior is None
        names = ["probabilities"] * classifies + ["ood_score"] * bool(guard.detector)
        if guard.is_calibrated:
            names += ["prediction_set"] * classifies + ["is_ood", "needs_review"]
            names += ["is_covariate"] * guard.tells_shifts_apart
        verdict = guard(reading)._asdict()
        answers = {name: verdict[name] for name in names}
        if self.prior is None:
            return answers | guard.decision(verdict["probabilities"])
        return {"logits": forward.outputs + self.prior} | answers


def write_volume_export(
    trained: TrainedModel, folder: RunFolder, record: Record | None, out: ExportFolder
) -> dict[str, Any]:
    """Write the model once it agrees with `fedwild predict`, and return its `model.json`."""
    trained = replace(trained, config=trained.config.model_copy(update={"device": "cpu"}))
    model = DeployedOnPatches(trained)
    outputs = list(model.answers(model.blank))
    graph = traced(model, {INPUT: model.blank}, outputs)
    about = _describe(trained, folder.summary(), outputs)
    about["agreement"] = require_agreement(graph.SerializeToString(), model, trained, about)
    onnx.helper.set_model_props(graph, {"fedwild": json.dumps(about)})
    out.write(
        model=graph.SerializeToString(),
        description=json.dumps(about, indent=2) + "\n",
        card=volume_card(about, record),
        example=Path(volume_example.__file__).read_text("utf-8"),
    )
    return about


def _describe(trained: TrainedModel, summary: Notes, outputs: list[str]) -> dict[str, Any]:
    config = trained.config
    geometry = config.task_options.model_dump(mode="json", include={"spacing", "patch", "windows"})
    about: dict[str, Any] = {
        "format": FORMAT,
        "fedwild": __version__,
        "run": summary["run"],
        "weights_hash": stamp_of(trained.weights),
        "level": config.model.level,
        "parameters": sum(each.numel() for each in trained.model_spec.skeleton().parameters()),
        "task": config.task,
        "model": config.model.name,
        "classes": trained.classes,
        "input": {"name": INPUT, "axes": "RAS", **geometry},
        "outputs": outputs,
        "guard": trained.describe_guard(),
    }
    about["input"]["most_kept_voxels"] = reduction.MOST_KEPT_VOXELS
    if "logits" in outputs:
        about["input"]["most_values"] = sliding_windows.MOST_VALUES
        about["input"]["many_patches"] = sliding_windows.MANY_PATCHES
        return about | {"mask_values": VolumePredictor(Predictor(trained)).values.tolist()}
    positive = config.decision.positive if "positive" in outputs else None
    return about | {"positive": positive}


def require_agreement(
    content: bytes, model: DeployedOnPatches, trained: TrainedModel, about: Notes
) -> dict[str, float]:
    """Return how far the export is from `fedwild predict` on a made-up scan, or raise if far."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, settings, providers=["CPUExecutionProvider"])
    network = volume_example.network_of(session)
    with TemporaryDirectory() as folder:
        nibabel.save(_made_up(trained), scan := Path(folder, "scan.nii"))
        if "mask_values" in about:
            gaps = _gaps_in_masks(network, model, trained, about, scan)
        else:
            [wanted] = VolumeClassifier(Predictor(trained)).predictions([scan])
            got, _ = volume_example.predict(network, about, [scan])
            shares = [[e["probabilities"][name] for name in trained.classes] for e in (got, wanted)]
            gaps = {"probabilities": _gap(*shares)}
            gaps |= _gap_in_score(got, wanted)
    for name, gap in gaps.items():
        if not gap <= TOLERANCE:
            raise FedWildError(
                f"The export differs from `fedwild predict` by {gap:.2g} in its {name}, so it was "
                "not written. Install the tested versions: pip install -c constraints.txt "
                "'.[export]'"
            )
    return gaps


def _gaps_in_masks(
    network: volume_example.Network,
    model: DeployedOnPatches,
    trained: TrainedModel,
    about: Notes,
    scan: Path,
) -> dict[str, float]:
    """A made-up scan is all background, which shows nothing, so both sides get level classes."""
    patch = torch.from_numpy(_blotches(model.blank.shape[1:]))
    logits = model.answers(patch[None])["logits"][0].numpy()
    shift = -np.median(logits, axis=(1, 2, 3), keepdims=True)
    bias = trained.weights["head.bias"] + torch.from_numpy(shift).flatten()
    guard = {name: each for name, each in trained.guard.items() if name != STAMPS}
    level = Predictor(replace(trained, weights=trained.weights | {"head.bias": bias}, guard=guard))
    [wanted] = VolumePredictor(level).with_arrays([scan])

    def levelled(values: Any) -> dict[str, Any]:
        return (outputs := network(values)) | {"logits": outputs["logits"] + shift}

    got, masks = volume_example.predict(levelled, about, [scan])
    return {
        "logits": _gap(network(patch.numpy())["logits"], logits),
        **{k: float(np.mean(np.asarray(e.dataobj) != wanted[k])) for k, e in masks.items()},
        **_gap_in_score(got, wanted),
    }


def _gap_in_score(got: Notes, wanted: Notes) -> dict[str, float]:
    score = wanted["ood_score"]
    return {} if score is None else {"ood_score": _gap(got["ood_score"], score)}


def _gap(got: Any, wanted: Any) -> float:
    return float((abs(np.subtract(got, wanted)) / np.maximum(1, np.abs(wanted))).max())


def _blotches(shape: tuple[int, ...]) -> Any:
    coarse = np.random.default_rng(0).standard_normal((shape[0], 7, 7, 7), np.float32)
    return volume_example.interpolated(coarse, shape[1:])


def _made_up(trained: TrainedModel) -> nibabel.Nifti1Image:
    """Return a scan with turned axes, one longer than the patch, one shorter, and one finer."""
    options = cast(ScanOptions, trained.config.task_options)
    spacing = np.multiply(options.spacing, (1.3, 0.9, 0.45))
    shape = (np.multiply(options.patch, options.spacing) * (1.4, 0.8, 1) / spacing).astype(int)
    values = _blotches((len(options.windows), *shape))
    for own, window in zip(values, options.windows, strict=True):
        own[:] = own * window.deviation + window.mean if window else own * 100 + 500
    image = nibabel.Nifti1Image(np.moveaxis(values, 0, -1), np.diag([*spacing, 1]))
    return image.as_reoriented(np.array([[2, 1], [0, -1], [1, -1]]))
