"""Carries encoded payloads in Flower messages as one array, since each array costs time."""

from flwr.app import Array, ArrayRecord, RecordDict

RECORD = "fedwild"


def to_records(body: bytes) -> RecordDict:
    """Wrap an encoded payload as a message's content."""
    flat = Array(dtype="uint8", shape=(len(body),), stype="fedwild.frames", data=body)
    return RecordDict({RECORD: ArrayRecord({"flat": flat})})


def from_records(content: RecordDict) -> bytes:
    """Return the encoded payload in a message's content; empty if it has none."""
    record = content.array_records.get(RECORD)
    return record["flat"].data if record is not None and "flat" in record else b""
