import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save

from fedwild.messages import wire
from fedwild.messages.wire import BadPayload, from_records, pack_json, to_records, unpack_json

PAYLOAD = {
    "weights": {
        "conv": torch.rand(2, 3, 2, 2).to(memory_format=torch.channels_last),
        "counter": torch.tensor(7),
        "half": torch.ones(3, dtype=torch.bfloat16),
    },
    "nothing": {},
    "名前": pack_json({"site": "Zürich"}),
}


def test_a_payload_crosses_flower_as_one_array_with_types_and_values_intact():
    records = to_records(wire.encode(PAYLOAD))
    assert [len(record) for record in records.values()] == [1]
    received = wire.decode(from_records(records))
    torch.testing.assert_close(received, PAYLOAD, rtol=0, atol=0)
    assert unpack_json(received["名前"]) == {"site": "Zürich"}


def test_a_cut_off_message_is_rejected():
    with pytest.raises(BadPayload):
        wire.decode(wire.encode(PAYLOAD)[:-1])


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(0, len(wire.encode(PAYLOAD)) - 1), st.binary(min_size=1, max_size=4))
def test_damaged_bytes_give_tensors_or_a_rejection_and_nothing_else(position, damage):
    body = wire.encode(PAYLOAD)
    try:
        payload = wire.decode(body[:position] + damage + body[position + len(damage) :])
    except BadPayload:
        return
    assert all(torch.is_tensor(each) for channel in payload.values() for each in channel.values())


def test_a_frames_content_is_what_safetensors_writes():
    channel = {"b": torch.rand(2, 3).T.contiguous(), "a": torch.tensor(1), "c": torch.ones(0, 4)}
    channel["flags"] = torch.tensor([True, False])
    assert wire.encode_channel("x", channel).endswith(save(channel))
