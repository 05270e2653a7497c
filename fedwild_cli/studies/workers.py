"""Trains a study's runs, here or in worker processes that each import PyTorch once."""

import math
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait

from fedwild.config.schema import Config
from fedwild.planning.rules import likely_image_size
from fedwild.text import duration, printable
from fedwild_cli.launch.capacity import worker_count
from fedwild_cli.launch.display import Display
from fedwild_cli.studies.jobs import Job, train
from server_app.reporting import Event

Outcome = tuple[Job, str | None]
Show = Callable[[Job, Event], None]
WORKER_LOST = "Its process was killed, perhaps for want of memory. Try fewer --jobs."
MOST_DEFAULT_WORKERS = 4


def default_workers(config: Config) -> int:
    """Return how many runs like this one to train at once, when the user has not said."""
    # Flower spreads one run over the cores, and runs side by side would encode the same images.
    if config.engine == "flower" or config.caches_features or likely_image_size(config):
        return 1
    return min(worker_count(config), MOST_DEFAULT_WORKERS)


def train_all(
    jobs: Sequence[Job], workers: int = 1, warned: set[str] | None = None
) -> Iterator[Outcome]:
    """Train the jobs that are not finished, and yield each as it ends, with why it failed.

    A warning is shown once. `warned` carries those already shown from one call to the next.
    """
    waiting = [job for job in jobs if not job.is_finished()]
    if not waiting:
        return
    with Display() as display:
        show = partial(_show, display, set() if warned is None else warned)
        ends = [time.monotonic()]
        alone = min(workers, len(waiting)) == 1
        outcomes = _here(waiting, show) if alone else _in_workers(waiting, workers, show)
        for done, (job, error) in enumerate(outcomes, start=1):
            label = f"[{done}/{len(waiting)}] {job.label}" if len(waiting) > 1 else job.label
            cost = duration(job.cpu_seconds() or 0)
            text = f"{label} failed: {error}" if error else f"{label}: done in {cost} of CPU."
            # The first runs also fill the caches, so the latest pace is the best guide.
            ends.append(time.monotonic())
            if left := len(waiting) - done:
                pace = ends[-1] - ends[max(0, done - workers)]
                text += f" About {duration(pace * math.ceil(left / workers))} left."
            for line in text.split("\n"):
                display.show(Event("progress", printable(line)))
            yield job, error


def _show(display: Display, warned: set[str], job: Job, event: Event) -> None:
    if event.kind == "progress":
        display.advance(event, printable(job.label))
    elif event.kind == "waiting":
        display.show(event._replace(text=f"{printable(job.label)}: {event.text}"))
    elif event.kind == "warning" and event.text not in warned:
        warned.add(event.text)
        display.show(Event("warning", f"{printable(job.label)}: {event.text}"))


def _here(jobs: Sequence[Job], show: Show) -> Iterator[Outcome]:
    for job in jobs:
        yield job, train(job, partial(show, job))


class _Worker:
    """A process that trains job after job. The standard pools lose every job if one dies."""

    def __init__(self) -> None:
        # Not forked, which neither PyTorch's threads nor CUDA survive.
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end,))
        self._process.start()
        far_end.close()

    def end(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


def _in_workers(jobs: Sequence[Job], most: int, show: Show) -> Iterator[Outcome]:
    waiting = deque(jobs)
    busy: dict[_Worker, Job] = {}
    idle: list[_Worker] = []
    try:
        while waiting or busy:
            while waiting and len(busy) < most:
                worker = idle.pop() if idle else _Worker()
                busy[worker] = waiting.popleft()
                with suppress(OSError):  # A dead worker is noticed below.
                    worker.pipe.send(busy[worker])
            ready = wait([worker.pipe for worker in busy])
            for worker in [each for each in busy if each.pipe in ready]:
                try:
                    message = worker.pipe.recv()
                except (EOFError, OSError):
                    worker.end()
                    yield busy.pop(worker), WORKER_LOST
                    continue
                if isinstance(message, Event):
                    show(busy[worker], message)
                else:
                    idle.append(worker)
                    yield busy.pop(worker), message
    finally:
        for worker in [*busy, *idle]:
            worker.end()


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C, and ends us.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, BrokenPipeError):
        while True:
            pipe.send(train(pipe.recv(), pipe.send))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
