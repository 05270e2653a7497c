"""Corrupts a site's trained weights as they are serialised, whenever a file says how.

The fault drill puts this folder on one site's PYTHONPATH. FedWild knows nothing of it.
"""

import os
import sys
from pathlib import Path


def _corrupt_replies(instruction: Path) -> None:
    import safetensors.torch as tensors

    load, save, received = tensors.load, tensors.save, {}

    def remembering_load(data: bytes) -> dict:
        channel = load(data)
        received.update({name: each.clone() for name, each in channel.items()})
        return channel

    def corrupting_save(channel: dict) -> bytes:
        factor = float(instruction.read_text()) if instruction.exists() else None
        trained = [name for name in channel if factor and name.endswith((".weight", ".bias"))]
        return save(
            channel | {n: received[n] + factor * (channel[n] - received[n]) for n in trained}
        )

    tensors.load, tensors.save = remembering_load, corrupting_save


if sys.orig_argv[-1].endswith("warm_start.py"):
    _corrupt_replies(Path(os.environ["FAULT_DRILL_FACTOR"]))
