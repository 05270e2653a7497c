"""Each class's value in a site's own masks, so that predicted masks can have the same."""

from collections.abc import Iterable, Sequence
from itertools import islice

import torch

from fedwild.data.cache import short_hash
from fedwild.data.classes import class_key
from fedwild.messages.wire import Channel

MOST_CLASSES = 255


def values_channel(values: Iterable[tuple[str, int]] = (), named: Sequence[str] = ()) -> Channel:
    """Return the part of a fingerprint that gives the values. Only `named` classes may leave."""
    rows, keys = torch.zeros(2, MOST_CLASSES, dtype=torch.float64), set(map(class_key, named))
    told = ((name, value) for name, value in values if class_key(name) in keys)
    for index, (name, value) in enumerate(islice(told, MOST_CLASSES)):
        rows[0, index], rows[1, index] = code_of(name), value
    return {"label_names": rows[0].clone(), "label_values": rows[1].clone()}


def values_in(channel: Channel, classes: Sequence[str]) -> dict[str, int]:
    """Return the values that a fingerprint gives to any of these classes."""
    if "label_names" not in channel:
        return {}
    told = dict(zip(channel["label_names"].tolist(), channel["label_values"].tolist(), strict=True))
    return {name: round(told[code_of(name)]) for name in classes if code_of(name) in told}


def code_of(name: str) -> int:
    """Return a number for a name, which a channel of numbers can carry."""
    return 1 + (short_hash(class_key(name)) >> 24)
