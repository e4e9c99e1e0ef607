"""Sums, extremes and medians over many overlapping ranges of one array, in time n log n.

A range's result depends on its own numbers alone. Differences of running totals would not.
"""

from functools import cached_property

import numpy as np

LARGEST_EXPONENT = 680  # leaves room for a sum below the largest float


def changes(x: np.ndarray) -> np.ndarray:
    """Where a run of equal numbers begins."""
    found = np.ones(len(x), bool)
    np.not_equal(x[1:], x[:-1], out=found[1:])
    return found


class Ranges:
    """Positions from `first` up to `stop`. None is empty. Equal neighbours are worked out once."""

    def __init__(self, first: np.ndarray, stop: np.ndarray) -> None:
        is_new = changes(first) | changes(stop)
        self.first, self.stop, self.index = first[is_new], stop[is_new], is_new.cumsum() - 1
        self.end_to_end = bool((self.first[1:] == self.stop[:-1]).all())

    @cached_property
    def _blocks(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """After its first position, a range is blocks of 1, 2, 4 and so on: which have each, and where."""
        rest, found = self.stop - self.first - 1, []
        for level in range(int(rest.max()).bit_length()):
            own = np.flatnonzero(rest >> level & 1)
            found.append((own, self.first[own] + 1 + (rest[own] & (2**level - 1))))
        return found

    def reduce(self, ufunc: np.ufunc, x: np.ndarray) -> np.ndarray:
        if self.end_to_end:
            return ufunc.reduceat(x[: self.stop.max(initial=0)], self.first)[self.index]
        found = x[self.first]
        for level, (own, at) in enumerate(self._blocks):
            if level:
                x = ufunc(x[: -(2 ** (level - 1))], x[2 ** (level - 1) :])
            found[own] = ufunc(found[own], x[at])
        return found[self.index]

    def log_sum_exp(self, x: np.ndarray) -> np.ndarray:
        if np.abs(x).max(initial=0) < LARGEST_EXPONENT:  # which is several times as fast
            return np.log(self.reduce(np.add, np.exp(x)))
        return self.reduce(np.logaddexp, x)

    def median(self, x: np.ndarray, group: np.ndarray) -> np.ndarray:
        """`group` rises from 0 along `x`, and no range is in two. `x` lies between -4 and 4."""
        order, size = (8.0 * group + x).argsort(), self.stop - self.first
        middle, start = (
            np.array([(size - 1) // 2, size // 2]),
            group.searchsorted(group[self.first]),
        )
        if (size != np.bincount(group)[group[self.first]]).any():
            rank = np.empty(len(x), np.int32)
            rank[order] = np.arange(len(x)) - group.searchsorted(np.arange(group[-1] + 1))[group]
            middle = _kth_smallest(rank, self.first, self.stop, middle)
        return x[order[start + middle]].sum(0)[self.index] / 2


def _kth_smallest(x: np.ndarray, first: np.ndarray, stop: np.ndarray, k: np.ndarray) -> np.ndarray:
    """Of whole numbers, bit by bit, with a wavelet matrix (Claude, Navarro and Ordóñez, 2015)."""
    first, stop, k = (own.astype(np.int32) for own in (first, stop, k))
    found, zeros = np.zeros_like(k), np.zeros(len(x) + 1, np.int32)
    for bit in reversed(range(int(x.max()).bit_length())):
        is_zero = x >> bit & 1 == 0
        np.cumsum(is_zero, out=zeros[1:])
        low, high = zeros[first], zeros[stop]
        is_one = k >= high - low
        k, found = k - (high - low) * is_one, 2 * found + is_one
        first = low + is_one * (zeros[-1] + first - 2 * low)
        stop = high + is_one * (zeros[-1] + stop - 2 * high)
        x = np.concatenate([x[is_zero], x[~is_zero]])
    return found
