"""Corrupts a site's trained weights as they are serialised, whenever a file says how.

The fault drill puts this folder on one site's PYTHONPATH. FedWild knows nothing of it.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType


def corrupt_replies(wire: ModuleType, instruction: Path) -> None:
    decode, encode_channel, received = wire.decode, wire.encode_channel, {}

    def remembering_decode(body: bytes) -> dict:
        payload = decode(body)
        received.update({name: each.clone() for name, each in payload.get("weights", {}).items()})
        return payload

    def corrupting_encode(label: str, channel: dict) -> bytes:
        factor = float(instruction.read_text()) if instruction.exists() else None
        trained = [name for name in channel if factor and name.endswith((".weight", ".bias"))]
        scaled = {n: received[n] + factor * (channel[n] - received[n]) for n in trained}
        return encode_channel(label, channel | scaled)

    wire.decode, wire.encode_channel = remembering_decode, corrupting_encode


class CorruptingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        corrupt_replies(module, Path(os.environ["FAULT_DRILL_FACTOR"]))


class WireFinder:
    """The module comes with the server's app, so it cannot be imported and changed beforehand."""

    @staticmethod
    def find_spec(name: str, path: list[str] | None, target: object = None) -> ModuleSpec | None:
        if name != "fedwild.messages.wire" or not (spec := PathFinder.find_spec(name, path)):
            return None
        spec.loader = CorruptingLoader(name, spec.origin)
        return spec


if sys.orig_argv[-1].endswith("warm_start.py"):
    sys.meta_path.insert(0, WireFinder)
