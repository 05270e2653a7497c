"""A payload as one flat run of bytes: a frame for each channel, and never a pickle.

A frame is the length of the channel's name (2 bytes), the length of its content (8 bytes), the
name, and the content in safetensors format.
"""

import struct
from collections.abc import Iterator

from safetensors import SafetensorError
from safetensors.torch import load, save

from fedwild.payload import BadPayload, Channel, Payload

LENGTHS = struct.Struct("<HQ")


def encode_channel(name: str, channel: Channel) -> bytes:
    """Return one channel's frame."""
    content = save({key: tensor.detach().cpu().contiguous() for key, tensor in channel.items()})
    label = name.encode()
    return b"".join([LENGTHS.pack(len(label), len(content)), label, content])


def encode(payload: Payload) -> bytes:
    """Return the frames of all channels."""
    return b"".join(encode_channel(name, channel) for name, channel in payload.items())


def decode(body: bytes) -> Payload:
    """Return the payload in `body`, each channel's entries in order of name."""
    try:
        return {name: dict(sorted(load(content).items())) for name, content in _frames(body)}
    except (SafetensorError, struct.error, KeyError, ValueError) as error:
        raise BadPayload("its bytes are damaged or in another format") from error


def _frames(body: bytes) -> Iterator[tuple[str, bytes]]:
    position = 0
    while position < len(body):
        name_length, content_length = LENGTHS.unpack_from(body, position)
        start = position + LENGTHS.size + name_length
        position = start + content_length
        if position > len(body):
            raise ValueError("cut off")
        yield body[start - name_length : start].decode(), body[start:position]
