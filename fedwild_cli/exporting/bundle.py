"""The files of an export."""

import json
from pathlib import Path
from typing import Any

import onnx

from fedwild import __version__
from fedwild.payload import stamp_of
from fedwild.runs.trained_model import TrainedModel
from fedwild_cli.exporting.agreement import require_agreement
from fedwild_cli.exporting.card import model_card
from fedwild_cli.exporting.folder import ExportFolder
from fedwild_cli.exporting.graph import INPUT, Deployed, to_onnx
from server_app.report.record import Record

FORMAT = 1


def write_export(trained: TrainedModel, record: Record, out: ExportFolder) -> dict[str, Any]:
    """Write the model once it agrees with PyTorch, and return what `model.json` says of it."""
    model = Deployed(trained)
    graph = to_onnx(model)
    about = _describe(trained, record.summary, model)
    about["agreement"] = require_agreement(graph.SerializeToString(), model)
    onnx.helper.set_model_props(graph, {"fedwild": json.dumps(about)})
    out.write(
        model=graph.SerializeToString(),
        description=json.dumps(about, indent=2) + "\n",
        card=model_card(about, record),
        example=Path(__file__).with_name("example.py").read_text(),
    )
    return about


def _describe(trained: TrainedModel, summary: dict[str, Any], model: Deployed) -> dict[str, Any]:
    data = trained.config.data
    return {
        "format": FORMAT,
        "fedwild": __version__,
        "run": summary["run"],
        "weights_hash": stamp_of(trained.weights),
        "level": trained.config.model.level,
        "parameters": sum(each.numel() for each in trained.model_spec.skeleton().parameters()),
        "classes": trained.classes,
        "input": {
            "name": INPUT,
            "image_size": data.image_size,
            "intensity_range": data.intensity_range,
        },
        "outputs": model.outputs,
        "guard": trained.describe_guard(),
    }
