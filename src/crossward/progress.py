"""Progress through a known list of fits, with the time left."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 15

OnProgress = Callable[[float], None]  # is told the share of some work that is done


def part_of(whole: OnProgress, number: int, parts: int) -> OnProgress:
    """For one of several equal parts of that work, counted from 0."""
    return lambda share: whole((number + share) / parts)


class Progress:
    """Each kind of step starts with a guessed cost, which its measured time then replaces."""

    def __init__(self, kinds: list[str], costs: dict[str, float]) -> None:
        self._pending, self._costs = Counter(kinds), costs
        self._total = len(kinds)
        self._seconds: dict[str, list[float]] = {}

    @contextmanager
    def step(self, kind: str, label: str) -> Iterator[OnProgress]:
        """Yields a function to call with the share of the step's limit that is done."""
        heading = f"[{self._total - self._pending.total() + 1}/{self._total}] {label}"
        log.info(f"{heading}: {self._time_left(kind, 0.0, 0.0)}")
        started = shown = time.monotonic()

        def update(share: float) -> None:
            nonlocal shown
            if (now := time.monotonic()) - shown > SECONDS_BETWEEN_LINES:
                shown = now
                log.info(f"{heading}: {self._time_left(kind, now - started, share)}")

        yield update
        self._seconds.setdefault(kind, []).append(time.monotonic() - started)
        self._pending[kind] -= 1

    def _time_left(self, kind: str, elapsed: float, share: float) -> str:
        measured = {name: sum(times) / len(times) for name, times in self._seconds.items()}
        bound = "about"
        if kind not in measured and share:
            measured[kind], bound = elapsed / share, "at most"  # a fit usually stops early
        if not measured:
            return "estimating the time left"
        pace = sum(measured.values()) / sum(self._costs[name] for name in measured)
        each = {name: measured.get(name, pace * self._costs[name]) for name in self._pending}
        seconds = sum(each[name] * count for name, count in self._pending.items())
        seconds = max(1.0, seconds - min(elapsed, each[kind]))
        amount = f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
        return f"{bound} {amount} left"
