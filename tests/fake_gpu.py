"""A stand-in for a CUDA device, for machines that have none.

Its tensors hold their data on the CPU and say that they are on `cuda:0`. Mixing them with others
raises where CUDA would. It knows nothing of CUDA's kernels, memory or rounding.
"""

import threading
import traceback
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from fedwild import machine
from fedwild.installation import ROOT

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
MOVES = {"to", "cpu", "cuda", "type_as"}
MAY_MIX = {"copy_", "view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type"}
TAKE_NO_CPU_SCALAR = {"cat", "stack", "equal"}
PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "mv", "dot"}
READ_BACK = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "equal"}
READ_BACK |= {"nonzero", "unique", "bincount", "masked_select", "linalg_inv", "linalg_svd"}


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [each for part in value for each in tensors_in(part)]
    return []


def place_of(tensor):
    # The storage has the mark, which views and parameters then share.
    return getattr(tensor.untyped_storage(), "place", "cpu")


def put(result, place):
    for each in tensors_in(result):
        each.untyped_storage().place = place
    return result


def is_gpu(device):
    return device is not None and torch.device(device).type == "cuda"


class _Backward(TorchDispatchMode):
    """Autograd and its hooks run out of a function mode's sight."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        return result if function.is_view else put(result, "gpu")


class FakeGpu(TorchFunctionMode):
    """`waits` counts the calls that would stall the host, by the project's line that made them."""

    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, dict(options or {})
        if name in ("__get__", "__set__"):
            return self._attribute(function, arguments)
        if name in MOVES:
            return self._move(name, *arguments, **options)
        if name == "numpy" and options.get("force"):
            return self._move("cpu", *arguments).numpy(force=True)
        if name == "_parse_to":
            return function(*arguments, **options)
        return self._compute(function, name, arguments, options)

    def _compute(self, function, name, arguments, options):
        inputs = tensors_in([arguments, list(options.values())])
        on_gpu = any(place_of(each) == "gpu" for each in inputs)
        if on_gpu:
            self._check(name, inputs, arguments)
        if name in MAY_MIX:
            return function(*arguments, **options)
        if options.get("device") is not None and (on_gpu := is_gpu(options["device"])):
            options["device"] = CPU
        if on_gpu and name in ("tensor", "as_tensor", "new_tensor"):
            self._wait()
        if on_gpu and any(isinstance(e, torch.Generator) for e in (*arguments, *options.values())):
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        if options.pop("pin_memory", False):
            return put(function(*arguments, **options), "pinned")
        if on_gpu and name in ("backward", "grad"):
            with _Backward():
                return put(function(*arguments, **options), "gpu")
        result = function(*arguments, **options)
        return put(result, "gpu") if on_gpu else result

    def _attribute(self, accessor, arguments):
        name, on_gpu = getattr(accessor.__self__, "__name__", ""), place_of(arguments[0]) == "gpu"
        claims = {"device": GPU, "is_cuda": True, "is_cpu": False}
        if on_gpu and name in claims:
            return claims[name]
        if name == "grad" and len(arguments) > 1:
            self._require_one_device("grad", tensors_in(arguments))
        return accessor(*arguments)

    def _move(self, name, tensor, *arguments, **options):
        source, named = place_of(tensor), [*arguments, options.get("device")]
        target = next((e for e in named if isinstance(e, Tensor | torch.device | str)), None)
        if name in ("cpu", "cuda"):
            to_gpu, name, arguments = name == "cuda", "to", (CPU,)
        elif isinstance(target, Tensor):
            to_gpu = place_of(target) == "gpu"
        else:
            to_gpu = source == "gpu" if target is None else is_gpu(target)
        if to_gpu and not isinstance(target, Tensor | None):
            arguments = [CPU if each is target else each for each in arguments]
            options = {key: CPU if each is target else each for key, each in options.items()}
        moved = getattr(tensor, name)(*arguments, **options)
        if to_gpu != (source == "gpu"):
            moved = moved.clone()
            if not (source == "pinned" and options.get("non_blocking")):
                self._wait()
        return put(moved, "gpu") if to_gpu else moved

    def _check(self, name, inputs, arguments):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in PRODUCTS and not (inputs[0].is_floating_point() or inputs[0].is_complex()):
            raise RuntimeError(f"{name}_cuda is not implemented for {inputs[0].dtype}")
        if name in READ_BACK or (name == "copy_" and len(set(map(place_of, inputs))) > 1):
            self._wait()
        if name in ("__getitem__", "__setitem__"):
            self._check_indexing(*arguments)
        elif name in TAKE_NO_CPU_SCALAR:
            self._require_one_device(name, inputs)
        elif name not in MAY_MIX:
            is_in_place = name.endswith("_") and not name.endswith("__")
            written = inputs[:1] if is_in_place else []
            placed = [each for each in inputs if each.ndim or place_of(each) == "gpu"]
            self._require_one_device(name, written + placed)

    def _check_indexing(self, tensor, index, value=None):
        """Indices may be on the CPU, and a slice may be filled from anywhere."""
        indices = [each for each in tensors_in(index) if each.ndim]
        on_gpu = [each for each in indices if place_of(each) == "gpu"]
        values = [each for each in tensors_in(value) if indices and each.ndim]
        self._require_one_device("indexing", [tensor, *on_gpu, *values])
        parts = index if isinstance(index, tuple) else [index]
        has_list = any(isinstance(each, list) for each in parts)
        if has_list or len(on_gpu) < len(indices) or any(e.dtype == torch.bool for e in indices):
            self._wait()

    def _require_one_device(self, name, tensors):
        if len({place_of(each) == "gpu" for each in tensors}) > 1:
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {name} got cuda:0 and cpu"
            )

    def _wait(self):
        for frame, line in traceback.walk_stack(None):
            file = frame.f_code.co_filename.removeprefix(f"{ROOT}/")
            if not file.startswith(("/", "<", ".", "tests/")):
                self.waits[f"{file}:{line}"] += 1
                return


def forget_devices():
    machine.gpu_fault.cache_clear()
    machine._automatic_device.cache_clear()


@contextmanager
def fake_gpu():
    """Give this thread and those that it starts one GPU, and yield the count of waits for it."""
    waits, run = Counter(), threading.Thread.run

    def run_with_gpu(thread):
        with FakeGpu(waits):
            run(thread)

    def grouped(*arguments, group=torch._C._group_tensors_by_device_and_dtype):
        groups = group(*arguments).items()
        return {(lists[0][0].device, key[1]): (lists, at) for key, (lists, at) in groups}

    answers = {"device_count": lambda: 1, "set_device": lambda _: None}
    answers |= {"synchronize": lambda: None, "is_bf16_supported": lambda **_: False}
    forget_devices()
    try:
        with (
            patch.multiple(torch.cuda, **answers),
            patch.object(torch.backends.cuda, "is_built", lambda: True),
            patch.object(threading.Thread, "run", run_with_gpu),
            patch.object(torch._C, "_group_tensors_by_device_and_dtype", grouped),
            FakeGpu(waits),
        ):
            yield waits
    finally:
        forget_devices()
