"""Decodes files on several cores, in their order."""

import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from fedwild.machine import usable_cores

MOST_THREADS = 4
"""Each holds an image at its full size."""
TRIED_ALONE, WORTH_A_THREAD = 4, 0.001
"""Files that take fewer seconds than this would mostly wait for Python's lock."""
File = TypeVar("File")
Result = TypeVar("Result")


def decoded_ahead(decode: Callable[[File], Result], files: Iterable[File]) -> Iterator[Result]:
    """Yield what `map` would. Only a few results are held at a time."""
    remaining, seconds = iter(files), []
    for file in islice(remaining, TRIED_ALONE):
        began = time.monotonic()
        result = decode(file)
        seconds.append(time.monotonic() - began)
        yield result
    threads = min(usable_cores(), MOST_THREADS)
    if threads == 1 or min(seconds, default=0) < WORTH_A_THREAD:
        yield from map(decode, remaining)
        return
    ahead: deque[Future[Result]] = deque()
    # The decoders' own `catch_warnings` would restore the filters out of turn.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(threads) as pool:
        for file in remaining:
            ahead.append(pool.submit(decode, file))
            if len(ahead) > 2 * threads:
                yield ahead.popleft().result()
        yield from (each.result() for each in ahead)
