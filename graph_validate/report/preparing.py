"""Say what is going on while long work comes before the first case, so that the run does not look hung."""

import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
# The pause doubles after each line, so that a log gets few of them.
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 3, 60
_step = ["starting"]


def now(step: str) -> None:
    _step[0] = step


def counting(step: str, items: Sequence[T]) -> Iterator[T]:
    for number, item in enumerate(items, 1):
        now(f"{step} {number:,} of {len(items):,}")
        yield item


@contextmanager
def shown(quiet: bool) -> Iterator[None]:
    """Print the current step to standard error now and then. A thread does it, since a step may be one long call."""
    done, start = threading.Event(), time.monotonic()

    def tell() -> None:
        pause = FIRST_PAUSE_SECONDS
        while not quiet and not done.wait(pause):
            print(f"Preparing, {time.monotonic() - start:.0f} s so far: {_step[0]}", file=sys.stderr)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    (thread := threading.Thread(target=tell, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
