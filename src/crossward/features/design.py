"""The baselines' view of every modality: one sparse matrix."""

from collections.abc import Callable

import numpy as np
import polars as pl
from scipy import sparse

from crossward.cohort.examples import Examples
from crossward.features.fitted import AnyModality, Features
from crossward.features.modalities.base import Cache, each
from crossward.features.summaries import summary_matrices, value_columns

# From a code's sparse values and counts to the record's columns.
RecordColumns = Callable[[sparse.csr_matrix, sparse.csr_matrix], list[sparse.csr_matrix]]


def design_blocks(
    examples: Examples, features: Features, record: RecordColumns, offset: float = 0.0
) -> list[sparse.csr_matrix]:
    """A block of columns for the record and each modality. What is absent is zero."""
    parts = []
    for part in examples.parts():
        blocks = [
            sparse.hstack(
                record(*summary_matrices(part, features.vocabulary, offset)), format="csr"
            )
        ]
        for modality, table in features.recordings(part):
            blocks.append(_block(modality, table, len(part), part.cache, offset))
        parts.append(blocks)
    return [sparse.vstack(same, format="csr") for same in zip(*parts, strict=True)]


def by_code(
    parts: sparse.spmatrix, blocks: list[sparse.csr_matrix], features: Features
) -> pl.DataFrame:
    """From the part of each column of `blocks` in each row's log odds, to `Predictor.attribute`."""
    codes = features.vocabulary.codes
    values = [codes[number] for number in value_columns(features.vocabulary)]
    counts = codes * ((blocks[0].shape[1] - len(values)) // max(len(codes), 1))
    others = [
        m.name
        for m, b in zip(features.modalities, blocks[1:], strict=True)
        for _ in range(b.shape[1])
    ]
    parts = parts.tocoo()
    is_count = (parts.col >= len(values)) & (parts.col < blocks[0].shape[1])
    return pl.DataFrame(
        {
            "row": parts.row.astype(np.uint32),
            "code": pl.Series([*values, *counts, *others], dtype=pl.String).gather(parts.col),
            "value": parts.data * ~is_count,
            "measured": parts.data * is_count,
        }
    ).cast({pl.Float32: pl.Float64})


def with_absences(
    blocks: list[sparse.csr_matrix], label: np.ndarray, seed: int
) -> tuple[sparse.csr_matrix, np.ndarray, np.ndarray]:
    """Training rows, labels and weights, with a second copy of each row that lacks one modality.

    So a baseline, like a network, has met a site that lacks one.
    """
    whole = sparse.hstack(blocks, format="csr")
    has = np.stack([block.getnnz(axis=1) > 0 for block in blocks], axis=1)
    rows = np.flatnonzero(has.sum(1) > 1)
    if not len(rows):
        return whole, label, np.ones(len(label))
    dropped = (np.random.default_rng(seed).random(has[rows].shape) * has[rows]).argmax(1)
    copies = [sparse.diags((dropped != n) * 1.0) @ block[rows] for n, block in enumerate(blocks)]
    weight = np.ones(len(label))
    weight[rows] = 0.5
    both = sparse.vstack([whole, sparse.hstack(copies)], format="csr")
    return both, np.concatenate([label, label[rows]]), np.concatenate([weight, weight[rows]])


def _block(
    modality: AnyModality, table: pl.DataFrame, rows: int, cache: Cache, offset: float
) -> sparse.csr_matrix:
    """The mean of each row's recordings."""
    width = len(modality.summary_mean) or len(getattr(modality, "terms", []))
    block = sparse.lil_matrix((rows, width), dtype=np.float32)
    for (row,), own in table.group_by("row"):
        summaries = np.stack([modality.summary(recording, cache) for recording in each(own)])
        known = np.isfinite(summaries).sum(0)
        (columns,) = known.nonzero()
        block.rows[row] = columns.tolist()
        block.data[row] = (np.nansum(summaries[:, columns], 0) / known[columns] + offset).tolist()
    return block.tocsr()
