"""The device that a process computes on, and what the process has used."""

import ctypes
import os
import platform
import sys
from functools import cache
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
KEPT_BYTES, LARGEST_KEPT_BLOCK = 2**28, 2**25


def prepare_device(choice: Literal["auto", "cpu"], threads: int) -> "torch.device":
    """Fix the thread count, on which sums' last bits depend, and return the device to use."""
    import torch  # Here, so that a wrong config is answered before it loads.

    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    if choice == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    torch.backends.cudnn.deterministic = True
    return torch.device("cuda")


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
