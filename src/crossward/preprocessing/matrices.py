"""Sparse matrices, a few rows at a time. With a `folder`, they lie in files mapped to memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from scipy import sparse

CELLS_AT_ONCE = 8_000_000


def piled(parts: Iterable[sparse.csr_matrix], folder: Path | None) -> sparse.csr_matrix:
    """One under another."""
    if folder is None:
        held = list(parts)
        return sparse.vstack(held, format="csr") if len(held) > 1 else held[0]
    with TemporaryFile(dir=folder) as data, TemporaryFile(dir=folder) as columns:
        lengths = [np.zeros(1, np.int64)]
        for part in parts:
            data.write(np.ascontiguousarray(part.data).data)
            columns.write(part.indices.astype(np.int32).data)
            lengths.append(np.diff(part.indptr))
        ends = np.concatenate(lengths).cumsum()
        shape = len(ends) - 1, part.shape[1]
        if not ends[-1]:  # an empty file cannot be mapped
            return sparse.csr_matrix(shape, dtype=part.dtype)
        mapped = np.memmap(data, part.dtype, "r+"), np.memmap(columns, np.int32, "r+")
    return sparse.csr_matrix((*mapped, ends), shape)


def beside(blocks: Sequence[sparse.csr_matrix]) -> sparse.csr_matrix:
    return sparse.hstack(blocks, format="csr") if len(blocks) > 1 else blocks[0]


def spans(x: sparse.csr_matrix) -> Iterator[slice]:
    step = max(1, CELLS_AT_ONCE * x.shape[0] // max(x.nnz, 1))
    return (slice(start, start + step) for start in range(0, max(x.shape[0], 1), step))


def chunks(x: sparse.csr_matrix) -> Iterator[sparse.csr_matrix]:
    return iter([x]) if x.nnz <= CELLS_AT_ONCE else (x[rows] for rows in spans(x))


def by_rows(
    change: Callable[[sparse.csr_matrix], sparse.csr_matrix],
    x: sparse.csr_matrix,
    folder: Path | None,
) -> sparse.csr_matrix:
    return piled(map(change, chunks(x)), folder) if folder else change(x)


def stored_range(x: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each column, the lowest and the highest of its stored values, and their number."""
    low, high = (np.full(x.shape[1], end, x.dtype) for end in (np.inf, -np.inf))
    count = np.zeros(x.shape[1], np.int64)
    for start in range(0, x.nnz, CELLS_AT_ONCE):
        column, value = (own[start : start + CELLS_AT_ONCE] for own in (x.indices, x.data))
        np.minimum.at(low, column, value)
        np.maximum.at(high, column, value)
        count += np.bincount(column, minlength=len(count))
    return low, high, count


def spreads(x: sparse.csr_matrix) -> np.ndarray:
    """Each column's highest value less its lowest."""
    low, high, count = stored_range(x)
    return np.where(count < x.shape[0], high.clip(0) - low.clip(max=0), high - low)
