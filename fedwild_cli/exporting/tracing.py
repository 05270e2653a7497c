"""Traces a module into ONNX, quietly, and without the paths of the machine that did it."""

import logging
import warnings
from collections.abc import Mapping, Sequence

import onnx
import torch
from torch import Tensor, nn

from fedwild.errors import FedWildError

OPSET = 18
IR_VERSION = 10


def traced(
    module: nn.Module,
    examples: Mapping[str, Tensor],
    outputs: Sequence[str],
    free_axes: Sequence[Mapping[int, str]] | None = None,
) -> onnx.ModelProto:
    """Return the module's graph, for inputs shaped like these but for their `free_axes`."""
    before = logging.root.manager.disable
    # The tracer's remarks are about PyTorch's insides, and the result is checked anyway.
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                tuple(examples.values()),
                input_names=list(examples),
                dynamic_shapes=tuple(free_axes) if free_axes else None,
                output_names=outputs,
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().split("\n")[0]
        raise FedWildError(
            f"PyTorch cannot write this model as ONNX: {cause}\n"
            "Use `fedwild predict` or `fedwild.load`, or train another model."
        ) from None
    finally:
        logging.disable(before)
    assert program is not None
    model, graph = (proto := program.model_proto), proto.graph
    model.ir_version, model.producer_name = IR_VERSION, "fedwild"
    for part in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output):
        part.ClearField("metadata_props")  # It holds each node's stack trace.
        part.ClearField("doc_string")
    return model
