"""The errors that FedWild shows without a traceback, and how it words them."""

import errno
import re
from collections.abc import Iterable
from difflib import get_close_matches

OUT_OF_MEMORY = (
    "It ran out of memory. Lower train.batch_size, data.image_size or workers, or choose a smaller "
    "model. If images were being read, shrink the largest."
)
TOO_LARGE_TO_DECODE = "too large to decode in the free memory; shrink it, or free some memory"
# PyTorch and ONNX Runtime tell a failed allocation from other errors only by its words.
_NO_MEMORY = re.compile(
    "out of memory|(can't|cannot|failed to) allocate memory|bad_alloc|size calculation overflowed",
    re.IGNORECASE,
)


class FedWildError(Exception):
    """A failure whose message gives the cause and the remedy. The command exits with 1."""


class InputError(FedWildError):
    """Wrong input or config. The command exits with 2."""


class FileExceedsMemory(FedWildError):
    """Memory ran out while a file was decoded. The message names it, and must not leave a site."""


class Refusal(FedWildError):
    """A site declines a request. Unlike other errors, the message may leave the site."""


def is_out_of_memory(error: Exception) -> bool:
    """Say whether the error is a failed allocation, in RAM or on a GPU."""
    is_bare = isinstance(error, MemoryError)
    return is_bare or (not isinstance(error, FedWildError) and bool(_NO_MEMORY.search(str(error))))


def is_disk_full(error: Exception) -> bool:
    """Say whether the error is a write to a disk or a quota that has no room."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or else lists them."""
    options = sorted(known)
    if near := get_close_matches(name, options, cutoff=0.7):
        # difflib counts two swapped letters as further off than a missing one.
        nearest = min(near, key=lambda each: sorted(each) != sorted(name))
        return f"Did you mean '{nearest}'?"
    shown = ", ".join(options[:20]) + (", ..." if len(options) > 20 else "")
    return f"Choose from: {shown}."


def missing_extra(purpose: str, extra: str) -> InputError:
    """Return the error for a feature whose optional packages are not installed."""
    return InputError(f"{purpose} needs the '{extra}' extra. {how_to_install(extra)}")


def how_to_install(extra: str) -> str:
    """Return the commands that add an extra, to a clone and to any other installation."""
    return f"In a clone, run `make install`. Otherwise: pip install '/path/to/fedwild[{extra}]'"
