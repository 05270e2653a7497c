import queue

import pytest

from fedwild.progress import ticking
from fedwild_cli.launch.display import Display
from server_app.reporting import Event, parse_line, print_line


@pytest.mark.parametrize(
    ("event", "line"),
    [
        (Event("progress", "Encoding images.", 3, 20), "[fedwild progress 3/20] Encoding images."),
        (Event("progress", "Round 1/2: [a] b"), "[fedwild progress] Round 1/2: [a] b"),
        (Event("input error", ""), "[fedwild input error] "),
    ],
)
def test_an_event_passes_through_flowers_log_as_a_readable_line(event, line, capsys):
    print_line(event)
    assert capsys.readouterr().out == f"{line}\n"
    assert parse_line(line) == event


def test_the_bar_follows_the_counts_and_not_the_words():
    display = Display()
    display.advance(Event("progress", "Encoding images.", 3, 20))
    display.advance(Event("progress", "Round 7/9: of a site's name"))
    assert [(each.completed, each.description) for each in display._bar.tasks] == [(3, "3/20")]


def test_a_silent_server_is_waited_for_aloud_until_its_run_speaks(monkeypatch):
    monkeypatch.setattr("fedwild.progress.QUIET_SECONDS", 0)
    display, lines, ticks = Display(), [], queue.SimpleQueue()
    monkeypatch.setattr(display._console, "print", lines.append)
    monkeypatch.setattr(
        "fedwild_cli.launch.display.ticking",
        lambda seconds, act: ticking(0.01, lambda: ticks.put(act())),
    )
    with display.awaiting("the server"):
        ticks.get(timeout=60)
    display.show(Event("waiting", "Still at work."))
    ticks = queue.SimpleQueue()
    with display.awaiting("the server"):
        ticks.get(timeout=60)
    assert lines[-1] == "Still at work."
    assert lines[0].startswith("Waiting for the server, ")
