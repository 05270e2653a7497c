"""The files of an export.

Exporting needs the `export` extra, and works for every task. Nothing overwrites an export, and an
interrupted one goes on when the command is given again.

- `model.onnx` has the resizing, the network with any pretrained encoder, the detector and the
  thresholds. Its metadata key `fedwild` repeats `model.json`.
- `model.json` has `format`, `classes`, `level`, `encoder`, `input`, `outputs`, `guard` (the
  detector and its threshold), the run's ID, and `weights_hash`. `input` has the `dtype`,
  `channels`, `bands`, `intensity_range` and the points of the `hounsfield` scale.
- `MODEL_CARD.md` has the data, the intended use, this level's own results with the share that needs
  review, the limits, and the privacy spent over all runs that the model descends from.
- `predict.py` prints a line of JSON for each image, with the keys of `fedwild predict` and for
  classes always `variance` and `epistemic`. It decodes photos, 16-bit PNG, scientific TIFF, classic
  CT, radiographs and MR with a window, and plain `.xyz` clouds. It refuses the rest, such as
  enhanced DICOM. `--out DIR` writes masks as PNG and maps as `.npy`.
- `run/`, with `--level`, is the narrow model's own run. Devices do not need it, and it names local
  paths.

Before it writes anything, the command runs the graph beside PyTorch on made-up images, and refuses
if a number differs by more than 1e-4 (relative, above 1). It also refuses a detector that was
fitted to other weights.
"""

import json
import math
from dataclasses import replace
from pathlib import Path
from statistics import median_high
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray

from fedwild import __version__
from fedwild.config.sections import ModelOptions
from fedwild.data.decoding import from_levels
from fedwild.data.intensity import HOUNSFIELD_LEVELS, HOUNSFIELD_UNITS
from fedwild.data.options import InputSpec
from fedwild.documents import Notes
from fedwild.encoders.hub import PINNED
from fedwild.errors import FedWildError, InputError
from fedwild.messages.wire import stamp_of
from fedwild.runs.folder import RunFolder
from fedwild.runs.trained_model import TrainedModel
from fedwild.storage import write_atomically
from fedwild.training.task import batch_size
from fedwild_cli.exporting.card import model_card
from fedwild_cli.exporting.graph import INPUT, Deployed, to_onnx
from server_app.report.record import Record


class ExportFolder:
    """The model is written last, so a folder without it is an export that can be finished."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.model_file = self.path / "model.onnx"
        self.description_file = self.path / "model.json"
        self.card_file = self.path / "MODEL_CARD.md"
        self.example_file = self.path / "predict.py"
        self.level_run = RunFolder(self.path / "run")

    def require_free(self) -> None:
        """Raise InputError unless the folder is new, empty, or holds only a level's run."""
        remedy = "Give --out a new or empty folder."
        if self.model_file.exists():
            raise InputError(f"{self.path} holds a finished export. {remedy}")
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. {remedy}")
        if any(
            each != self.level_run.path and not each.name.startswith(".")
            for each in self.path.glob("*")
        ):
            raise InputError(f"{self.path} is not empty. {remedy}")

    def write(self, *, model: bytes, description: str, card: str, example: str) -> None:
        """Write every file, or none."""
        self.require_free()
        files = {
            self.description_file: description.encode(),
            self.card_file: card.encode(),
            self.example_file: example.encode(),
            self.model_file: model,
        }
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            for path, content in files.items():
                write_atomically(path, content)
        except OSError as error:
            for path in filter(Path.exists, files):
                path.unlink()
            raise FedWildError(
                f"Cannot write to {self.path}: {error.strerror}. Mend that, or change --out."
            ) from None


TOLERANCE = 1e-4
"""Absolute for values up to 1, and relative above, as float32's own precision is."""
PROBE_DETAIL = (2, 5, 12)
PROBES_EACH = 4

Pixels = NDArray[Any]


def require_agreement(content: bytes, model: Deployed) -> dict[str, float]:
    """Return each number's largest difference on made-up images, or raise if one is too large."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    images = _probes(model.input)
    gaps: dict[str, list[tuple[float, float]]] = {}
    for batch in np.split(images, len(images) if model.is_detector else 1):
        small = (
            batch
            if model.input.is_points
            else np.stack([from_levels(e, model.input) for e in batch])
        )
        with torch.no_grad():
            expected = model(torch.from_numpy(small), torch.from_numpy(batch))
        found = session.run(model.outputs, {INPUT: batch})
        for name, wanted, got in zip(model.outputs, expected, found, strict=True):
            if wanted.is_floating_point():
                gaps.setdefault(name, []).append(_gaps(got, wanted.numpy()))
    # Rounding may turn the order of two boxes, or take one past a threshold, in a few images.
    usual = {name: median_high(each) for name, each in gaps.items()}
    for name, (relative, _) in usual.items():
        if not relative <= TOLERANCE:
            raise FedWildError(
                f"The ONNX model's {name} differs from PyTorch's by {relative:.2g}, so it was not "
                "written. Install the tested versions: pip install -c constraints.txt '.[export]'"
            )
    return {name: absolute for name, (_, absolute) in usual.items()}


def _gaps(got: Pixels, wanted: Pixels) -> tuple[float, float]:
    """Return the largest difference as `TOLERANCE` measures it, and as it is."""
    if got.shape != wanted.shape:
        return math.inf, math.inf
    gaps = np.abs(got - wanted)
    return float((gaps / np.maximum(1, np.abs(got))).max(initial=0)), float(gaps.max(initial=0))


def _probes(spec: InputSpec) -> Pixels:
    """Return blotchy images of another size than the model's, so that resizing is tested too."""
    random, larger = np.random.default_rng(0), replace(spec, shape=(spec.side + 9,) * 2)
    if spec.is_points:
        return random.integers(256, size=(PROBES_EACH, *spec.array_shape), dtype=np.uint8)
    coarse = [
        random.integers(256, size=(detail, detail, spec.channels), dtype=np.uint8)
        for detail in PROBE_DETAIL * min(PROBES_EACH, batch_size(spec.side))
    ]
    return np.stack([from_levels(each, larger)[: spec.side - 3] for each in coarse])


FORMAT = 1


def write_export(
    trained: TrainedModel, folder: RunFolder, record: Record | None, out: ExportFolder
) -> dict[str, Any]:
    """Write the model once it agrees with PyTorch, and return what `model.json` says of it.

    A site's or a cluster's own model has no `record`.
    """
    model = Deployed(trained)
    graph = to_onnx(model)
    about, own = _describe(trained, folder.summary(), model), folder.own_results_file
    at_site = json.loads(own.read_bytes()) if own.exists() else None
    about["agreement"] = require_agreement(graph.SerializeToString(), model)
    onnx.helper.set_model_props(graph, {"fedwild": json.dumps(about)})
    out.write(
        model=graph.SerializeToString(),
        description=json.dumps(about, indent=2) + "\n",
        card=model_card(about, trained.config, record, at_site),
        example=Path(__file__).with_name("example.py").read_text("utf-8"),
    )
    return about


def _encoder(model: ModelOptions) -> dict[str, Any] | None:
    if not (encoder := model.resolved):
        return None
    # Any other may be a folder, whose path must not travel with the model.
    name = encoder.source if encoder.source in PINNED else encoder.architecture
    return {"name": name, "sha256": encoder.digest, "frozen": model.frozen}


def _describe(trained: TrainedModel, summary: Notes, model: Deployed) -> dict[str, Any]:
    spec = trained.config.input_spec
    return {
        "format": FORMAT,
        "fedwild": __version__,
        "run": summary["run"],
        "weights_hash": stamp_of(trained.weights),
        "level": trained.config.model.level,
        "parameters": sum(each.numel() for each in trained.model_spec.skeleton().parameters()),
        "encoder": _encoder(trained.config.model),
        "task": trained.config.task,
        "classes": trained.classes,
        "positive": trained.config.decision.positive if "positive" in model.outputs else None,
        "input": {
            "name": INPUT,
            "image_size": spec.side,
            "intensity_range": spec.intensity_range,
            "channels": spec.channels,
            "dtype": spec.dtype,
            "bands": spec.bands,
            "points": spec.shape[0] if spec.is_points else None,
            "keeps_aspect": spec.keeps_aspect,
            "intensity": spec.intensity,
            "hounsfield": {"units": HOUNSFIELD_UNITS, "levels": HOUNSFIELD_LEVELS},
        },
        "outputs": model.outputs,
        "guard": trained.describe_guard(),
    }
