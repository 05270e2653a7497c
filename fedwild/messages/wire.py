"""What travels and is checkpointed: named channels of tensors, their bytes, and their checks.

A payload as one flat run of bytes: a frame for each channel, and never a pickle.

A frame is the length of the channel's name (2 bytes), the length of its content (8 bytes), the
name, and the content in safetensors format.
"""

import hashlib
import json
import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor, nn

from fedwild.messages.channels import ChannelSpec

if TYPE_CHECKING:
    from flwr.app import RecordDict


RECORD = "fedwild"


def to_records(body: bytes) -> "RecordDict":
    """Wrap an encoded payload as a message's content: one array, since each costs time."""
    from flwr.app import Array, ArrayRecord, RecordDict  # A worker process needs no Flower.

    flat = Array(dtype="uint8", shape=(len(body),), stype="fedwild.frames", data=body)
    return RecordDict({RECORD: ArrayRecord({"flat": flat})})


def from_records(content: "RecordDict") -> bytes:
    """Return the encoded payload in a message's content; empty if it has none."""
    from flwr.app import ArrayRecord

    record = content.get(RECORD)
    return record["flat"].data if isinstance(record, ArrayRecord) and "flat" in record else b""


Channel = dict[str, Tensor]
Payload = dict[str, Channel]
_STRICT = json.JSONEncoder(allow_nan=False, check_circular=False)


class BadPayload(ValueError):
    """A payload that cannot be used. The message completes 'rejected: ...'."""


def pack_json(document: Any) -> Channel:
    """Return a channel that holds a JSON document."""
    text = _STRICT.encode(document).encode()
    return {"json": torch.frombuffer(bytearray(text), dtype=torch.uint8)}


def unpack_json(channel: Channel) -> Any:
    """Return the document in a channel made by `pack_json`."""
    try:
        return json.loads(channel["json"].numpy().tobytes())
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise BadPayload("a text channel is not JSON") from error


def scalars(**values: float) -> Channel:
    """Return a channel of float64 scalars."""
    return {name: torch.tensor(float(value), dtype=torch.float64) for name, value in values.items()}


def weights_of(model: nn.Module) -> Channel:
    """Return a contiguous CPU copy of a model's parameters and buffers."""
    return {
        name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in model.state_dict().items()
    }


def add_into(total: Channel, channel: Channel) -> None:
    """Add a channel to a running float64 total, which may start empty."""
    for name, tensor in channel.items():
        total[name] = total[name] + tensor if name in total else tensor.double()


def weighted_by(count: float, channel: Channel) -> Channel:
    """Return a site's term in an average by count, which `average_of` finishes."""
    return {name: tensor * count for name, tensor in channel.items()} | scalars(count=count)


def average_of(total: Channel) -> Channel:
    """Return, in float32, the average of channels that were `weighted_by` and then summed."""
    return {
        name: (each / total["count"]).float() for name, each in total.items() if name != "count"
    }


def nest(**channels: Channel) -> Channel:
    """Return several channels as one, with prefixed names."""
    return {
        f"{prefix}/{name}": tensor
        for prefix, channel in channels.items()
        for name, tensor in channel.items()
    }


def unnest(channel: Channel, prefix: str) -> Channel:
    """Return one of the channels that were nested."""
    start = f"{prefix}/"
    return {
        name.removeprefix(start): each for name, each in channel.items() if name.startswith(start)
    }


def stamp_of(channel: Mapping[str, Tensor]) -> str:
    """Return a digest of a channel, by which statistics name the weights that they describe."""
    digest = hashlib.sha256()
    for name in sorted(channel):
        digest.update(f"{name}{tuple(channel[name].shape)}".encode())
        digest.update(channel[name].contiguous().numpy().tobytes())
    return digest.hexdigest()


LENGTHS = struct.Struct("<HQ")
_COMPACT = json.JSONEncoder(separators=(",", ":"), check_circular=False)
TYPE_NAMES = {
    torch.float64: "F64",
    torch.int64: "I64",
    torch.float32: "F32",
    torch.int32: "I32",
    torch.bfloat16: "BF16",
    torch.float16: "F16",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


def encode_channel(name: str, channel: Channel) -> bytes:
    """Return one channel's frame."""
    # Written here, as the library's checks cost more than a small site's training. It still reads.
    header, parts, end = {}, [], 0
    for key in sorted(channel, key=lambda key: (-channel[key].element_size(), key)):
        tensor = channel[key]
        parts.append(_bytes_of(tensor))
        offsets = [end, end := end + len(parts[-1])]
        kind = TYPE_NAMES[tensor.dtype]
        header[key] = {"dtype": kind, "shape": tensor.shape, "data_offsets": offsets}
    text = _COMPACT.encode(header).encode()
    text += b" " * (-len(text) % 8)
    label = name.encode()
    start = [LENGTHS.pack(len(label), 8 + len(text) + end), label, len(text).to_bytes(8, "little")]
    return b"".join([*start, text, *parts])


def encode(payload: Payload) -> bytes:
    """Return the frames of all channels."""
    return b"".join(encode_channel(name, channel) for name, channel in payload.items())


def decode(body: bytes) -> Payload:
    """Return the payload in `body`, each channel's entries in order of name."""
    try:
        return {
            body[start + LENGTHS.size : content].decode(): dict(
                sorted(load(body[content:end]).items())
            )
            for start, content, end in frame_bounds(body)
        }
    except (SafetensorError, struct.error, KeyError, ValueError) as error:
        raise BadPayload("its bytes are damaged or in another format") from error


def frame_bounds(body: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield where each frame starts, where its content starts, and where it ends."""
    end = 0
    while (start := end) < len(body):
        name_length, content_length = LENGTHS.unpack_from(body, start)
        content = start + LENGTHS.size + name_length
        if (end := content + content_length) > len(body):
            raise ValueError("cut off")
        yield start, content, end


def _bytes_of(tensor: Tensor) -> memoryview:
    plain = tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor
    return plain.numpy(force=True).ravel().view("u1").data


def screen_channel(
    name: str, channel: Channel, template: Channel, counts: Sequence[str] = ()
) -> None:
    """Raise BadPayload unless `channel` is finite and laid out like `template`."""
    if odd := sorted(channel.keys() ^ template.keys()):
        fault = "lacks" if odd[0] in template else "has an unknown entry"
        raise BadPayload(f"{name} {fault} {odd[0][:80]!r}")
    for key, expected in template.items():
        tensor = channel[key]
        if tensor.shape != expected.shape:
            raise BadPayload(
                f"{name} '{key}' has shape {tuple(tensor.shape)}, not {tuple(expected.shape)}"
            )
        if tensor.dtype != expected.dtype:
            raise BadPayload(f"{name} '{key}' has type {tensor.dtype}, not {expected.dtype}")
        if not _is_finite(tensor):
            raise BadPayload(f"{name} '{key}' holds NaN or infinity")
        if any(fnmatchcase(key, pattern) for pattern in counts) and _is_negative(tensor):
            raise BadPayload(f"{name} '{key}' is negative")


def screen_reply(reply: Payload, templates: Payload, specs: Mapping[str, ChannelSpec]) -> Payload:
    """Return the reply's channels that `templates` names, once each has passed screening."""
    for name, template in templates.items():
        spec = specs.get(name)
        if name in reply:
            screen_channel(name, reply[name], template, spec.counts if spec else ())
        elif not (spec and spec.optional):
            raise BadPayload(f"the reply has no {name}")
    return {name: reply[name] for name in templates if name in reply}


def _is_finite(tensor: Tensor) -> bool:
    # A finite sum settles it, and is ten times faster. Only an overflow needs the second look.
    return math.isfinite(tensor.sum() if tensor.ndim else tensor) or bool(tensor.isfinite().all())


def _is_negative(tensor: Tensor) -> bool:
    return bool((tensor < 0).any()) if tensor.ndim else tensor.item() < 0
