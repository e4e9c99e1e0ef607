"""Every modality as one table: sparse for the baselines, and with named columns for other models."""

from collections import Counter

import numpy as np
import polars as pl
from scipy import sparse

from crossward.cohort.examples import Examples
from crossward.data.schema import STATIC_PREFIX
from crossward.errors import InputError
from crossward.preprocessing.features import AnyModality, Features
from crossward.preprocessing.matrices import beside, piled
from crossward.preprocessing.modalities.base import Store, each
from crossward.preprocessing.summaries import OfCounts, summary_matrix, value_columns

# Lifts every normal score above zero, so that zero can mean "not measured" in a sparse matrix.
OFFSET = 4.0
MOST_CELLS = 1_000_000_000  # in a dense table
IDS = ("subject_id", "stay_id", "site", "prediction_time", "part", "label", "time", "event")


def design_blocks(
    examples: Examples, features: Features, of_counts: OfCounts, offset: float = 0.0
) -> list[sparse.csr_matrix]:
    """A block of columns for the record and each modality. What is absent is zero."""
    record = (
        summary_matrix(part, features.vocabulary, of_counts, offset) for part in examples.parts()
    )
    return [
        piled(record, examples.spill),
        *(
            recording_block(modality, table, len(examples), examples.cache, offset)
            for modality, table in features.recordings(examples)
        ),
    ]


def tree_blocks(examples: Examples, features: Features) -> list[sparse.csr_matrix]:
    """Each code's summaries and its count. Zero means that it was not measured."""
    return design_blocks(examples, features, lambda counts: [counts], OFFSET)


def by_code(
    parts: sparse.spmatrix, blocks: list[sparse.csr_matrix], features: Features
) -> pl.DataFrame:
    """From the part of each column of `blocks` in each row's log odds, to `Predictor.attribute`."""
    codes = features.vocabulary.codes
    values = [codes[number] for number, _ in value_columns(features.vocabulary)]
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
    whole = beside(blocks)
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


def recording_block(
    modality: AnyModality, table: pl.DataFrame, rows: int, cache: Store, offset: float = 0.0
) -> sparse.csr_matrix:
    """The mean of each row's recordings."""
    columns, means = [np.empty(0, np.int32)] * (rows + 1), [np.empty(0, np.float32)] * (rows + 1)
    for (row,), own in table.group_by("row"):
        summaries = np.stack([modality.summary(recording, cache) for recording in each(own)])
        known = np.isfinite(summaries).sum(0)
        columns[row + 1] = at = np.flatnonzero(known).astype(np.int32)
        means[row + 1] = (np.nansum(summaries[:, at], 0) / known[at] + offset).astype(np.float32)
    parts = np.concatenate(means), np.concatenate(columns), np.cumsum(list(map(len, columns)))
    return sparse.csr_matrix(parts, shape=(rows, width_of(modality)))


def feature_table(examples: Examples, features: Features) -> pl.DataFrame:
    """The boosted trees' columns, named. A value is a normal score, or null if it was not measured."""
    vocabulary = features.vocabulary
    names = [code.removeprefix(STATIC_PREFIX) for code in vocabulary.codes]
    taken = Counter([*names, *IDS])
    # A static input keeps its prefix if an event or an id has the same name.
    names = [
        code if taken[name] > 1 else name
        for name, code in zip(names, vocabulary.codes, strict=True)
    ]
    values = [
        names[n] if vocabulary.codes[n].startswith(STATIC_PREFIX) else f"{names[n]}.{summary}"
        for n, summary in value_columns(vocabulary)
    ]
    counts = [f"{name}.count" for name in names]
    others = [f"{m.name}.{n + 1}" for m in features.modalities for n in range(width_of(m))]
    columns = [*values, *counts, *others]
    if twice := [name for name, count in Counter(columns).items() if count > 1]:
        raise InputError(
            f"Two of the features would be called {twice[0]!r}. Rename one of the inputs."
        )
    if len(examples) * len(columns) > MOST_CELLS:
        raise InputError(
            f"The feature table would have {len(examples):,} rows and {len(columns):,} columns, over "
            f"the limit of {MOST_CELLS:,} cells. Narrow the cohort, or the codes in data.only."
        )
    dense = sparse.hstack(tree_blocks(examples, features)).astype(np.float32).toarray(order="F")
    for scores in (dense[:, : len(values)], dense[:, len(values) + len(counts) :]):
        scores[:] = np.where(scores == 0, np.nan, scores - OFFSET)
    return pl.from_numpy(dense, columns, orient="row").fill_nan(None)


def width_of(modality: AnyModality) -> int:
    return len(modality.summary_mean) or len(getattr(modality, "terms", []))


def column_kinds(modality: AnyModality) -> np.ndarray:
    return modality.kinds_of_summary if modality.summary_mean else np.zeros(width_of(modality), int)
