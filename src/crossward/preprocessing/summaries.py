"""Each code's values in a few numbers: their level, spread and trend, and their count."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from crossward.cohort.examples import Examples
from crossward.cohort.timeline import HOUR, Timeline
from crossward.metrics.ranges import Ranges, changes
from crossward.preprocessing.vocabulary import Coded, Vocabulary

SUMMARIES = ("last", "first", "lowest", "highest", "mean", "median", "recent", "sd", "trend")
OfCounts = Callable[[np.ndarray], list[np.ndarray]]  # from how often a code was measured
LIFT = 4.0  # makes every normal score positive
FAINTEST = -30  # the log of the lowest weight in `recent`


class Summaries(NamedTuple):
    """One entry for each row and code that it has. `hours` are those of the latest event."""

    row: np.ndarray
    hours: np.ndarray
    code: np.ndarray
    events: np.ndarray  # how many
    values: np.ndarray  # entries x summaries, with NaN if no event has a number

    def take(self, index: np.ndarray) -> "Summaries":
        return Summaries(*(own[index] for own in self))


class Values:
    """The numbers in each of some windows. Summaries are of the windows that `have` any."""

    def __init__(self, inputs: Coded, key: np.ndarray, timeline: Timeline) -> None:
        self.windows = windows = timeline.windows(inputs.row, inputs.hours, key)
        self.events, self.timeline = inputs.take(windows.order), timeline
        self.valued = ~np.isnan(self.events.value)
        self.x = self.events.value[self.valued].astype(float)
        before = np.concatenate([[0], self.valued.cumsum()])
        first, stop = before[windows.oldest], before[windows.latest + 1]
        self.have = stop > first
        self.first, self.stop = first[self.have], stop[self.have]
        self.ranges, self.size = Ranges(self.first, self.stop), self.stop - self.first

    def sum(self, x: np.ndarray) -> np.ndarray:
        return self.ranges.reduce(np.add, x)

    def plain(self) -> dict[str, np.ndarray]:
        x, ranges = self.x, self.ranges
        if (self.size == 1).all():
            return dict.fromkeys(SUMMARIES[:5], x[self.first])
        return {
            "last": x[self.stop - 1],
            "first": x[self.first],
            "lowest": ranges.reduce(np.minimum, x),
            "highest": ranges.reduce(np.maximum, x),
            "mean": self.sum(x) / self.size,
        }

    def summaries(self, by_name: Iterable[np.ndarray]) -> Summaries:
        """In order of row and key."""
        windows, columns = self.windows, np.array(list(by_name)).T
        values = np.full((len(self.have), columns.shape[1]), np.nan, columns.dtype)
        values[self.have] = columns
        latest = self.events.take(windows.latest)
        hours = self.timeline.hours_before(windows.row, latest.row, latest.hours)
        found = Summaries(
            windows.row, hours, latest.code, windows.latest - windows.oldest + 1, values
        )
        in_order = (windows.row[1:] >= windows.row[:-1]).all()
        return found if in_order else found.take(windows.row.argsort(kind="stable"))


def summarise(encoded: Coded, key: np.ndarray, timeline: Timeline, span: float) -> Summaries:
    """By row and key. `span` is the hours that the inputs reach back. All summaries stay within 3 of zero.

    `recent` is a mean whose weights fall by e in each quarter of the span. `trend` is the change
    over the span along a fitted line, shrunk where the times lie close together.
    """
    values = Values(encoded, key, timeline)
    windows, events, group = values.windows, values.events, values.windows.group
    x, n, found = values.x, values.size, values.plain()
    if (n == 1).all():  # as in a table
        return values.summaries(
            [found["last"].round(5).astype(np.float32)] * (len(SUMMARIES) - 2)
            + [np.zeros(len(n), np.float32)] * 2
        )
    # Times count in spans from each group's first event, which keeps their squares small.
    time = timeline.times(events.row, events.hours)
    origin = time[changes(group)][group]
    t = ((time - origin) / (span * HOUR))[values.valued]
    now = ((timeline.elapsed[windows.row] - origin[windows.latest]) / (span * HOUR))[values.have]
    mean, total = found["mean"], values.sum(t)
    slope = (values.sum(x * t) - mean * total) / (values.sum(t * t) - total**2 / n + 1 / 8)
    found |= {
        "median": values.ranges.median(x, group[values.valued]),
        "recent": _recent(values, 4 * t, 4 * now),
        "sd": np.sqrt(np.maximum(values.sum(x * x) / n - mean**2, 0)),
        "trend": slope.clip(-3, 3),
    }
    # Rounded, so that the order of a sum cannot decide which side of a tree's split a stay is on.
    return values.summaries(found[name].round(5).astype(np.float32) for name in SUMMARIES)


def _recent(values: Values, t: np.ndarray, now: np.ndarray) -> np.ndarray:
    """The mean with weights exp(t - now). They are summed as logs, since a long stay's would overflow."""
    x, first, stop, ranges = values.x, values.first, values.stop, values.ranges
    weight, total = np.zeros((2, len(first)))
    is_fresh: Any = slice(None)
    if len(old := np.flatnonzero(t[first] - now < FAINTEST)):
        # Those with the lowest weight come first in their window, and are summed apart.
        key = values.windows.group[values.valued] + 1j * t  # sorts by one part, then the other
        cut = first.copy()
        cut[old] = key.searchsorted(key[first[old]].real + 1j * (now[old] + FAINTEST)).clip(
            max=stop[old]
        )
        weight[old] = np.exp(FAINTEST) * (cut - first)[old]
        total[old] = np.exp(FAINTEST) * Ranges(first[old], cut[old]).reduce(np.add, x + LIFT)
        is_fresh = cut < stop
        ranges = Ranges(cut[is_fresh], stop[is_fresh])
    for sums, logs in ((weight, t), (total, t + np.log(x + LIFT))):
        sums[is_fresh] += np.exp(ranges.log_sum_exp(logs) - now[is_fresh])
    return total / weight - LIFT


def code_summaries(examples: Examples, vocabulary: Vocabulary) -> Summaries:
    """By row and code. Every method of a fold uses the same ones."""

    def compute(own: Examples) -> Summaries:
        encoded = vocabulary.encode(own)
        return summarise(encoded, encoded.code, own.timeline, vocabulary.span)

    return summarised_once(examples, ("summaries", vocabulary.digest), compute)


def summarised_once(
    examples: Examples, key: Hashable, compute: Callable[[Examples], Summaries]
) -> Summaries:
    """The members of an ensemble split the same rows in different ways."""
    if not (origin := examples.origin):
        return examples.remembered(key, lambda: compute(examples))
    found, keep = summarised_once(origin[0], key, compute), origin[1]
    found = found.take(np.flatnonzero(keep[found.row]))
    return found._replace(row=(keep.cumsum() - 1)[found.row])


def value_columns(vocabulary: Vocabulary) -> list[tuple[int, str]]:
    """The code and the summary in each column of values."""
    first = [(code, SUMMARIES[0]) for code in range(len(vocabulary.scales))]
    return first + [(code, name) for name in SUMMARIES[1:] for code in _timed(vocabulary).tolist()]


def _timed(vocabulary: Vocabulary) -> np.ndarray:
    return vocabulary.is_event[: len(vocabulary.scales)].nonzero()[0]


def summary_matrix(
    examples: Examples, vocabulary: Vocabulary, of_counts: OfCounts, offset: float = 0.0
) -> sparse.csr_matrix:
    """The `value_columns`, as normal scores plus `offset`. Then each of `of_counts`, for every code."""
    found, timed = code_summaries(examples, vocabulary), _timed(vocabulary)
    numeric, codes, others = len(vocabulary.scales), len(vocabulary.codes), len(SUMMARIES) - 1
    counts = of_counts(found.events.astype(np.float32))
    # Each code's column for each summary. A static input's are all the same, so it keeps only the first.
    column = np.full((len(SUMMARIES) + len(counts), codes), -1, np.int32)
    column[0, :numeric] = np.arange(numeric)
    column[1 : others + 1, timed] = numeric + np.arange(others * len(timed)).reshape(others, -1)
    first = numeric + others * len(timed)
    column[others + 1 :] = first + np.arange(len(counts) * codes).reshape(len(counts), codes)
    data, column = (
        np.column_stack([found.values + np.float32(offset), *counts]),
        column.T[found.code],
    )
    filled = (column >= 0) & ~np.isnan(data)
    ends = np.concatenate([[0], filled.sum(1).cumsum()])[
        found.row.searchsorted(np.arange(len(examples) + 1))
    ]
    shape = len(examples), first + len(counts) * codes
    matrix = sparse.csr_matrix((data[filled], column[filled], ends), shape=shape)
    matrix.sort_indices()
    return matrix
