"""Long waits say how far they have come. The clock is the tests' own."""

import time
from types import SimpleNamespace

import pytest

from fedwild import progress
from fedwild.data import parallel
from fedwild.progress import Wait, heard_by, printer, tracked
from server_app.reporting import Reporter
from server_app.status import Status


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    clock.time = clock.monotonic = lambda: clock.now
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr("server_app.status.time", clock)
    return clock


def work(clock, images, seconds_each):
    for _ in tracked(range(images), images, "encoding"):
        clock.now += seconds_each


def test_a_short_wait_is_silent_and_a_long_one_gives_the_time_left(clock, capsys):
    with heard_by(printer()):
        work(clock, 4, 1)
        assert capsys.readouterr().err == ""
        work(clock, 100, 1)
    first, second, *_ = capsys.readouterr().err.splitlines()
    assert first == "Encoding: 1 of 100 images, about 1 min 39 s left."
    assert second == "Encoding: 6 of 100 images, about 1 min 34 s left."


def test_the_first_image_of_a_batch_is_not_taken_for_the_pace(clock):
    def in_batches_of_ten():
        for _ in range(3):
            clock.now += 10
            yield from range(10)

    heard = []
    with heard_by(heard.append):
        list(tracked(in_batches_of_ten(), 30, "predicting"))
    assert [(each.done, each.ends_at) for each in heard[:-1]] == [(1, 10), (11, 39), (21, 39)]


def test_an_hour_fills_only_a_page(clock, capsys):
    with heard_by(printer()):
        work(clock, 3600, 1)
    assert 20 < len(capsys.readouterr().err.splitlines()) < 60


def test_a_listener_hears_the_end_of_a_step_that_is_given_up(clock):
    heard = []
    with heard_by(heard.append):
        steps = tracked(range(4), 8, "reading", lambda _: 2)
        next(steps)
        clock.now += 10
        next(steps)
        steps.close()
    assert heard == [Wait("reading", 2, 8, 40.0), None]


def test_a_run_breaks_only_a_silence(clock):
    events = []
    status = Status(reporter := Reporter(events.append))
    status.expect(66)
    for _ in range(6):
        clock.now += 1
        reporter.break_silence(status.in_words())
    assert [each[:2] for each in events] == [
        ("waiting", "Still at work. The run has about 1 min 1 s left.")
    ]


@pytest.mark.parametrize("seconds", [0, 0.002])
def test_files_that_are_decoded_together_keep_their_order_and_their_errors(monkeypatch, seconds):
    monkeypatch.setattr(parallel, "usable_cores", lambda: 3)

    def decode(number):
        time.sleep(seconds * (1 + number % 3))
        return 1 / (30 - number)

    found = []
    with pytest.raises(ZeroDivisionError):
        found.extend(parallel.decoded_ahead(decode, range(40)))
    assert found == [1 / (30 - number) for number in range(30)]
