"""Progress through a known amount of work, as records on the `crossward` logger."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

# A record at level INFO is for a log. It is written after this much more work, or this long.
SHARE_BETWEEN_LINES, SECONDS_BETWEEN_LINES = 0.1, 60
SECONDS_BETWEEN_UPDATES = 0.2  # for records at level DEBUG, which move a terminal's bar

OnProgress = Callable[[float], None]  # is told the share of some work that is done


def ignore(share: float) -> None:
    """For work that nobody watches."""


def part_of(whole: OnProgress, number: int, parts: int) -> OnProgress:
    """For one of several equal parts of that work, counted from 0."""
    return lambda share: whole((number + share) / parts)


class Progress:
    """`total` is the sum of the steps' costs. Each record carries the share done as `progress`."""

    def __init__(self, total: float) -> None:
        self.total, self.done = total, 0.0
        self._started = self._updated = self._written = time.monotonic()
        self._share, self._share_written = 0.0, -1.0

    @contextmanager
    def step(self, label: str, cost: float) -> Iterator[OnProgress]:
        self._report(label, self.done)
        yield lambda share: self._report(label, self.done + share * cost)
        self.done += cost
        self._report(label, self.done)

    def _report(self, label: str, done: float) -> None:
        share = self._share = max(self._share, round(done / self.total, 6))  # steps may overlap
        now = time.monotonic()
        further = share - self._share_written
        is_line = further >= SHARE_BETWEEN_LINES or now - self._written >= SECONDS_BETWEEN_LINES
        if is_line or (further and share == 1):
            level, self._written, self._share_written = logging.INFO, now, share
        elif now - self._updated >= SECONDS_BETWEEN_UPDATES:
            level = logging.DEBUG
        else:
            return
        self._updated, elapsed = now, now - self._started
        left = f", about {_duration(elapsed / share - elapsed)} left" if 0 < share < 1 else ""
        said = f"{share:4.0%} after {_duration(elapsed)}{left}: {label}"
        log.log(level, said, extra={"progress": share})


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
