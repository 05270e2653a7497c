"""Traces a model and its guard into one ONNX graph, from pixels to a verdict.

The input, `images`, holds levels from 0 to 255, shaped (batch, height, width, channels), at any
size. It is uint8 RGB unless the run set `data.dtype` or `data.bands`. The caller decodes the file,
turns it upright by EXIF, puts transparency on white, chooses bands and scales deeper values. OpenCV
gives BGR, which must be reversed.

The graph fits the image into the model's square as Pillow does, to the bit for uint8. That takes
one core about 0.2 s for 1920 × 1080. A faster resize of your own is fine if it is bilinear and
antialiased, since the graph leaves an image of the right size as it is.

| Output | Shape | Meaning |
|---|---|---|
| `probabilities` | batch, classes | In the order of `classes` |
| `variance` | batch, classes | Disagreement among ensemble members or dropout passes, or 0 |
| `epistemic` | batch | The same, in nats |
| `ood_score` | batch | Larger is stranger |
| `prediction_set` | batch, classes | Whether each class is in the set |
| `is_ood`, `needs_review` | batch | As `fedwild predict` gives them |
| `is_covariate` | batch | Whether `shift` is `covariate`. Absent if the detector cannot tell |

A run without thresholds has none of the last three rows. An operating point adds `positive` and
`positive_probability`. In place of the probabilities and the set, a model of findings gives
`finding_probabilities` and `findings`, and a model of a number gives `value` and `interval`.

The other tasks give these, in the pixels of the input, with `ood_score`, `is_ood` and
`is_covariate`. A detector takes one image at a time.

| Task | Outputs |
|---|---|
| `segmentation` | `mask` (batch, height, width); `pixel_scores`; `margins` for each class |
| `detection` | `boxes` (1, n, 4), `box_classes`, `box_scores`, and `is_sure` above the threshold |
| `pose` | `joints` (batch, joints, 2), `joint_scores` |
| `depth` and other maps | The target's name, shaped (batch, height, width, channels) |
| `face`, `reid`, `representation` | `embedding` |
| `pointcloud` | A classifier's. It takes (batch, points, 3), which `predict.py` prepares |

The graph is opset 18, and only onnxruntime on a CPU is tested. Quantising it voids the thresholds.
"""

import math

import onnx
import onnx.compose
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedwild.config.schema import Need
from fedwild.data.annotations import MAP_CHANNELS
from fedwild.runs.trained_model import TrainedModel
from fedwild.training.task import Predictions, load_task
from fedwild_cli.exporting.resizing import resizing_graph
from fedwild_cli.exporting.tracing import traced
from models.dense import DenseNetwork
from models.detector import Detector
from models.encoders import FrozenBackbone
from models.network import Forward

INPUT = "images"
SQUARES, FILES = "squares", "files"
OF_THE_DETECTOR = ("ood_score", "is_ood", "is_covariate")


class Deployed(nn.Module):
    """Takes pixels at the model's size, and as they came. Without thresholds it decides nothing."""

    def __init__(self, trained: TrainedModel) -> None:
        super().__init__()
        self.input = trained.config.input_spec
        self.model, self._task = trained.guarded(), load_task(trained.config, trained.classes)
        self.gives_places = Need.PLACES in self._task.options.meets()
        self.is_detector = isinstance(self.model.probe.network, Detector)
        for layer in list(self.model.modules()):
            if isinstance(layer, FrozenBackbone):
                layer.embed()
            if isinstance(layer, DenseNetwork):
                layer.traced_route = layer.route.tolist()
        self.eval().requires_grad_(False)
        self.outputs = list(self._answers(self.blank(1), self.input.shape))

    def blank(self, count: int) -> Tensor:
        """Return so many black inputs."""
        return torch.zeros(count, *self.input.array_shape, dtype=getattr(torch, self.input.dtype))

    def forward(self, pixels: Tensor, files: Tensor | None = None) -> tuple[Tensor, ...]:
        sides = (pixels if files is None else files).shape[1:3]
        return tuple(self._answers(pixels, sides).values())

    def _answers(self, pixels: Tensor, sides: tuple[int, ...]) -> dict[str, Tensor]:
        probe, guard, side = self.model.probe, self.model.guard, self.input.side
        squares = pixels.unflatten(1, (side, side)) if self.input.is_points else pixels
        forward, reading = probe.observe(squares.permute(0, 3, 1, 2).float() / 255)
        answers = {
            name: each
            for name, each in guard(reading)._asdict().items()
            if guard.is_calibrated or each.is_floating_point()
            if guard.tells_shifts_apart or name != "is_covariate"
        }
        if probe.network.classes:
            return answers | dict(guard.decision(answers["probabilities"]))
        flags = {k: answers[k] for k in OF_THE_DETECTOR if k in answers and guard.detector}
        if self.is_detector:
            return self._boxes(forward, sides) | flags
        predictions = self._task.predict(probe.network, forward)
        if key := self._task.score_key:
            scores = predictions[key]
            return {key.removeprefix("finding_"): scores, **guard.decision(scores), **flags}
        return self._at_file_size(predictions, sides) | flags

    def _boxes(self, forward: Forward, sides: tuple[int, ...]) -> dict[str, Tensor]:
        network, threshold = self.model.probe.network, self._task.options.threshold
        assert isinstance(network, Detector)
        boxes, classes, scores = network.objects_in(forward.outputs)
        assert scores is not None
        least = min(threshold, self.model.guard.decision.margin or math.inf)
        [rows] = (scores >= least).nonzero(as_tuple=True)
        corners = _in_pixels(boxes[rows].unflatten(1, (2, 2)), sides).flatten(1)
        found = {"boxes": corners, "box_classes": classes[rows], "box_scores": scores[rows]}
        return {
            k: each[None] for k, each in (found | {"is_sure": scores[rows] >= threshold}).items()
        }

    def _at_file_size(self, predictions: Predictions, sides: tuple[int, ...]) -> dict[str, Tensor]:
        outputs = {name: each for name, each in predictions.items() if name != "joint_classes"}
        if "joints" in outputs:
            outputs["joints"] = _in_pixels(outputs["joints"], sides)
        if "pixel_scores" in outputs:
            scores = functional.interpolate(outputs["pixel_scores"], sides, mode="bilinear")
            outputs["mask"] = scores.argmax(dim=1).int()
            if margin := self.model.guard.decision.margin:
                outputs["margins"] = scores >= margin
        for name in outputs.keys() & {*MAP_CHANNELS, "autoencoder"}:
            own = functional.interpolate(outputs[name].movedim(-1, 1), sides, mode="bilinear")
            outputs[name] = (functional.normalize(own) if name == "normals" else own).movedim(1, -1)
        return outputs


def _in_pixels(shares: Tensor, sides: tuple[int, ...]) -> Tensor:
    return torch.stack([shares[..., 0] * sides[1], shares[..., 1] * sides[0]], dim=-1)


def to_onnx(model: Deployed) -> onnx.ModelProto:
    """Return the model behind the resizing of its input."""
    pixels, batch = model.blank(1 if model.is_detector else 3), {0: "batch"}
    if model.input.is_points:
        return traced(model, {INPUT: pixels}, model.outputs, [batch])
    examples, axes = {SQUARES: pixels}, [{} if model.is_detector else batch]
    if model.gives_places:
        examples[FILES] = pixels.new_zeros(len(pixels), 37, 53, model.input.channels)
        axes.append(axes[0] | {1: "height", 2: "width"})
    resizing = resizing_graph(INPUT, SQUARES, model.input)
    if model.gives_places:
        resizing.graph.node.append(onnx.helper.make_node("Identity", [INPUT], [FILES]))
        (passed := resizing.graph.output.add()).CopyFrom(resizing.graph.input[0])
        passed.name = FILES
    if model.is_detector:
        for end in (*resizing.graph.input, *resizing.graph.output):
            end.type.tensor_type.shape.dim[0].dim_value = 1
    network, joints = traced(model, examples, model.outputs, axes), [(e, e) for e in examples]
    whole = onnx.compose.merge_models(resizing, network, joints, name="fedwild")
    whole.producer_name = "fedwild"
    return whole
