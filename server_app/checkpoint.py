"""All that a run needs in order to go on, in one file that is replaced atomically."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from fedwild.errors import InputError
from fedwild.messages import wire
from fedwild.messages.wire import BadPayload, Channel, Payload, pack_json, stamp_of, unpack_json
from fedwild.runs.folder import FORMAT, RunFolder, require_format
from fedwild.storage import write_atomically
from strategies.sites.exchange import SiteRecord, SiteRegistry


@dataclass
class Checkpoint:
    """A run after some round, or after round 0, when sites have joined."""

    round: int = 0
    weights: Channel = field(default_factory=dict)
    registry: SiteRegistry = field(default_factory=SiteRegistry)
    stage_states: dict[str, Payload] = field(default_factory=dict)
    line: dict[str, Any] | None = None
    """The round's line in `metrics.jsonl`."""
    warnings: list[str] = field(default_factory=list)
    data_stamp: str = ""
    """A digest of a simulation's data."""
    parent: dict[str, Any] | None = None
    """What the summary says of the run that this one started from."""

    def commit(self, folder: RunFolder) -> None:
        """Store a finished round, and only then add its line to the run's metrics."""
        self.save(folder.checkpoint_file)
        with folder.metrics_file.open("a") as file:
            file.write(_as_line(self.line or {}))
            file.flush()
            os.fsync(file.fileno())

    def restore_metrics(self, folder: RunFolder) -> None:
        """Make this round's line the last, as a crash may have come between the two writes."""
        lines = [each for each in folder.metrics() if each["round"] < self.round]
        text = "".join(map(_as_line, [*lines, self.line or {}]))
        write_atomically(folder.metrics_file, text.encode())

    def save(self, path: Path) -> None:
        """Replace the file."""
        channels = {"weights": self.weights} | {
            f"stage/{stage}/{name}": channel
            for stage, state in self.stage_states.items()
            for name, channel in state.items()
        }
        about = {
            "format": FORMAT,
            "round": self.round,
            "classes": self.registry.classes,
            "inherited": self.registry.inherited,
            "members": [vars(member) for member in self.registry.everyone()],
            "line": self.line,
            "warnings": self.warnings,
            "data_stamp": self.data_stamp,
            "parent": self.parent,
            "weights_stamp": stamp_of(self.weights),
        }
        write_atomically(path, wire.encode({"about": pack_json(about), **channels}))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the file."""
        try:
            channels = wire.decode(path.read_bytes())
            about = unpack_json(channels.pop("about", {}))
            require_format(about["format"], path)
            weights = channels.pop("weights", {})
            if stamp_of(weights) != about["weights_stamp"]:
                raise BadPayload("its weights have changed")
        except BadPayload as fault:
            raise InputError(f"{path} is damaged: {fault}. Restore it, or start anew.") from None
        states: dict[str, Payload] = {}
        for key, channel in channels.items():
            _, stage, name = key.split("/", 2)
            states.setdefault(stage, {})[name] = channel
        members = {each["name"]: SiteRecord(**each) for each in about["members"]}
        registry = SiteRegistry(members, about["classes"], about.get("inherited", []))
        return cls(
            about["round"],
            weights,
            registry,
            states,
            about["line"],
            about["warnings"],
            about["data_stamp"],
            about.get("parent"),
        )


def _as_line(line: dict[str, Any]) -> str:
    return json.dumps({"format": FORMAT, **line}, allow_nan=False) + "\n"
