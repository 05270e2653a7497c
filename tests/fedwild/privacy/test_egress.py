import contextlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from fedwild.errors import Refusal
from fedwild.privacy.egress import HEAD, LOG, EgressLog, Entry, verify
from fedwild.storage import Damaged, decode_sealed, encode_sealed, seal, write_sealed

ENTRY = Entry("run", 1, "train", "loss", "Mean error", {"loss": [2, 3]}, 48, "ab" * 32, "none")


def append(folder, count=1):
    EgressLog(folder).append([ENTRY] * count)


def lines_of(folder):
    return (folder / LOG).read_bytes().splitlines(keepends=True)


def resealed(line):
    record = json.loads(line) | {"bytes": 47}
    del record["hash"]
    return encode_sealed(seal(record))


def test_each_channel_is_one_line_of_plain_json(tmp_path):
    append(tmp_path / "new", 2)
    EgressLog(tmp_path / "new").append([replace(ENTRY, description="a\nb é", simulated=True)])
    records = [json.loads(line) for line in lines_of(tmp_path / "new")]
    assert [record["line"] for record in records] == [1, 2, 3]
    assert (records[0]["shapes"], records[0]["sha256"]) == (ENTRY.shapes, ENTRY.sha256)
    assert (records[2]["description"], records[2]["simulated"]) == ("a\nb é", True)
    assert verify(tmp_path / "new").intact
    assert verify(tmp_path / "new").records == records


def test_a_whole_model_makes_a_short_line(tmp_path):
    EgressLog(tmp_path).append([replace(ENTRY, shapes={f"w{n}": [4, 5] for n in range(250)})])
    (line,) = lines_of(tmp_path)
    assert (json.loads(line)["tensors"], json.loads(line)["elements"]) == (250, 5000)
    assert len(line) < 600


TAMPERING = {
    "edited": (lambda a, b, c: [a, b.replace(b'"none"', b'"dp"'), c], "line 2 .* changed"),
    "edited in place": (lambda a, b, c: [a, b, c.replace(b":48,", b":47,")], "line 3 .* changed"),
    "resealed": (lambda a, b, c: [resealed(a), b, c], "line 2 .* before it"),
    "last resealed": (lambda a, b, c: [a, b, resealed(c)], "line 3 .* head"),
    "first removed": (lambda a, b, c: [b, c], "line 1 .* written as line 2"),
    "removed": (lambda a, b, c: [a, c], "line 2 .* written as line 3"),
    "reordered": (lambda a, b, c: [b, a, c], "line 1 .* written as line 2"),
    "repeated": (lambda a, b, c: [a, b, c, c], "line 4 .* written as line 3"),
    "garbled": (lambda a, b, c: [a, b"\xff[\n", c], "line 2 .* unreadable"),
    "tail cut": (lambda a, b, c: [a, b], "cut off after line 2"),
    "cut inside a line": (lambda a, b, c: [a, b, c[:-1]], "cut off after line 2"),
    "emptied": (lambda a, b, c: [], "emptied"),
}


@pytest.mark.parametrize("kind", TAMPERING)
def test_tampering_is_located_and_outlasts_further_appends(tmp_path, kind):
    tamper, where = TAMPERING[kind]
    append(tmp_path, 3)
    (tmp_path / LOG).write_bytes(b"".join(tamper(*lines_of(tmp_path))))
    problem = verify(tmp_path).problem
    assert re.search(where, problem)
    with contextlib.suppress(Refusal):
        append(tmp_path, 2)
    assert verify(tmp_path).problem == problem


@pytest.mark.parametrize("deleted", [[LOG], [HEAD], [LOG, HEAD]])
def test_deleted_files_are_noticed_and_stop_the_site(tmp_path, deleted):
    append(tmp_path)
    for name in deleted:
        (tmp_path / name).unlink()
    with pytest.raises(Refusal, match="egress log is damaged") as refusal:
        append(tmp_path)
    assert str(tmp_path) not in str(refusal.value)
    assert "deleted" in verify(tmp_path).problem


@pytest.mark.parametrize(("lost_bytes", "surviving_lines"), [(0, 3), (20, 2)])
def test_a_crash_before_the_head_is_written_is_not_damage(tmp_path, lost_bytes, surviving_lines):
    append(tmp_path)
    head = (tmp_path / HEAD).read_bytes()
    append(tmp_path, 2)
    written = (tmp_path / LOG).read_bytes()
    (tmp_path / LOG).write_bytes(written[: len(written) - lost_bytes])
    (tmp_path / HEAD).write_bytes(head)
    assert verify(tmp_path).intact
    append(tmp_path)
    assert verify(tmp_path).intact
    assert len(lines_of(tmp_path)) == surviving_lines + 1


@pytest.mark.parametrize("completed_writes", range(3))
def test_a_crash_while_the_log_is_started_is_not_damage(tmp_path, monkeypatch, completed_writes):
    allowed, write = iter(range(completed_writes)), write_sealed

    def crashing(*arguments):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        write(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr("fedwild.privacy.egress.write_sealed", crashing)
        with pytest.raises(KeyboardInterrupt):
            append(tmp_path)
    append(tmp_path)
    assert verify(tmp_path).intact


def test_concurrent_writers_make_one_chain(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, [tmp_path] * 16))
    assert verify(tmp_path).intact
    assert len(lines_of(tmp_path)) == 16


def test_a_later_format_is_named_and_not_misread():
    with pytest.raises(Damaged, match="format 2"):
        decode_sealed(encode_sealed(seal({"format": 2})), "the log")


def test_an_unknown_protection_cannot_be_logged():
    with pytest.raises(ValueError, match="encrypted"):
        replace(ENTRY, protection="encrypted")
