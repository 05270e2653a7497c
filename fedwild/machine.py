"""The device that a process computes on, and what the process has used."""

import ctypes
import os
import platform
import re
import sys
from functools import cache
from typing import TYPE_CHECKING

from fedwild.errors import InputError

if TYPE_CHECKING:
    import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
KEPT_BYTES, LARGEST_KEPT_BLOCK = 2**28, 2**25


def prepare_device(choice: str, threads: int) -> "torch.device":
    """Fix the thread count, on which sums' last bits depend, and return the device to use.

    The choice is `auto`, `cpu`, `cuda` or `cuda:N`. Only `auto` falls back to the CPU.
    """
    import torch  # Here, so that a wrong config is answered before it loads.

    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    name = _automatic_device() if choice == "auto" else choice
    if name == "cpu":
        return torch.device("cpu")
    if fault := gpu_fault(name):
        raise InputError(f"Cannot compute on '{name}'. {fault} Or choose the device `cpu`.")
    device = torch.device("cuda", torch.device(name).index or 0)
    torch.cuda.set_device(device)
    torch.backends.cudnn.deterministic = True
    return device


def has_gpu_hardware() -> bool:
    """Say whether PyTorch sees a CUDA device, usable or not."""
    import torch

    return torch.cuda.device_count() > 0


@cache
def gpu_fault(name: str = "cuda") -> str | None:
    """Return why a GPU cannot be used and what would help, or None if it computes correctly."""
    import torch

    if not (match := re.fullmatch(r"cuda(?::(0|[1-9][0-9]*))?", name)):
        return "That names no GPU. Write cuda, or cuda:0 for the first of several."
    if not torch.backends.cuda.is_built():
        return f"PyTorch {torch.__version__} was built without CUDA. Install a CUDA build."
    if not (count := torch.cuda.device_count()):
        return (
            "PyTorch sees no GPU. Check the driver with nvidia-smi, CUDA_VISIBLE_DEVICES, and "
            "that a container was given the GPU."
        )
    if (index := int(match[1] or 0)) >= count:
        return f"The last GPU that PyTorch sees is cuda:{count - 1}. Name one up to that."
    try:
        _convolve_on(torch.device("cuda", index))
    except Exception as error:  # The driver, cuDNN and PyTorch each raise their own kinds.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        remedy = (
            "Free some of its memory."
            if "out of memory" in cause
            else "Update the driver, or install a build of PyTorch that supports this GPU."
        )
        return f"PyTorch {torch.__version__} fails on the GPU: {cause}. {remedy}"
    return None


def _convolve_on(device: "torch.device") -> None:
    """`torch.cuda.is_available()` is true even of a GPU for which PyTorch has no kernels."""
    import torch

    ones = torch.ones(1, 1, 3, 3, device=device)
    if torch.conv2d(ones, ones).item() != 9:
        raise ArithmeticError("a convolution gave a wrong result")


@cache
def _automatic_device() -> str:
    import torch

    names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    usable = next((name for name in names if not gpu_fault(name)), None)
    if names and not usable:
        print(f"Computing on the CPU. {gpu_fault(names[0])}", file=sys.stderr)
    return usable or "cpu"


def usable_cores() -> int:
    """Return how many cores the process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def reuse_freed_memory() -> None:
    """Keep glibc from returning each step's activations to the kernel, only to fault them back."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
        mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT_BLOCK)


def peak_memory_mb() -> float:
    """Return the most RAM that the process has held since it started. GPU memory is left out."""
    try:
        import resource
    except ImportError:  # Windows.
        import psutil

        memory = psutil.Process().memory_info()
        return round(getattr(memory, "peak_wset", memory.rss) / 1e6, 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return round(peak * (1 if sys.platform == "darwin" else 1024) / 1e6, 1)
