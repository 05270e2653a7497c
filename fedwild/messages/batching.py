"""Several messages in one. A shared frame, such as the model, goes once."""

import json
from collections.abc import Sequence
from itertools import accumulate, pairwise

from fedwild.messages.wire import BadPayload, frame_bounds

MARK = b"\xff\xffparcel"
"""No message begins so: no channel's name is that long."""
SIZE_BYTES = 8


def pack(bodies: Sequence[bytes]) -> bytes:
    """Return a batch of well-formed messages."""
    frames: list[memoryview] = []
    latest: dict[bytes, int] = {}

    def place_of(body: bytes, start: int, content: int, end: int) -> int:
        # Compared with the last frame of its name and size, as hashing every byte is slow.
        kind = body[start:content]
        if kind not in latest or not body.startswith(frames[latest[kind]], start):
            latest[kind] = len(frames)
            frames.append(memoryview(body)[start:end])
        return latest[kind]

    contents = [[place_of(body, *each) for each in frame_bounds(body)] for body in bodies]
    index = json.dumps([list(map(len, frames)), contents]).encode()
    return b"".join([MARK, len(index).to_bytes(SIZE_BYTES), index, *frames])


def unpack(batch: bytes, count: int | None = None) -> list[bytes]:
    """Return the messages in a batch. Raise BadPayload if it is none, or has not `count`."""
    start = len(MARK) + SIZE_BYTES
    end = start + int.from_bytes(batch[len(MARK) : start])
    try:
        lengths, contents = json.loads(batch[start:end])
        frames = [memoryview(batch)[a:b] for a, b in pairwise(accumulate(lengths, initial=end))]
        # No message is longer than the batch, or a few bytes could fill the memory.
        sizes = [sum(len(frames[index]) for index in own) for own in contents]
        if count in (None, len(sizes)) and max(sizes) <= len(batch):
            return [b"".join(frames[index] for index in own) for own in contents]
    except (ValueError, TypeError, LookupError, RecursionError):
        pass
    raise BadPayload("its batch of messages cannot be read")
