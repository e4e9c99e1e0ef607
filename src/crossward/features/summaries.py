"""Each code's last, first, lowest, highest and mean value, and its count."""

import numpy as np
import polars as pl
from scipy import sparse

from crossward.cohort.examples import STATIC_PREFIX, Examples
from crossward.features.vocabulary import Vocabulary

SUMMARIES = ("last", "first", "lowest", "highest", "mean")


def summarise(encoded: pl.DataFrame, by: list[str]) -> pl.DataFrame:
    value = pl.col("value")
    return (
        encoded.group_by(by)
        .agg(
            last=value.drop_nulls().last(),
            first=value.drop_nulls().first(),
            lowest=value.min(),
            highest=value.max(),
            mean=value.cast(pl.Float64).mean().cast(pl.Float32),
            count=pl.len(),
            hours=pl.col("hours").min(),
        )
        .sort(by)
    )


def value_columns(vocabulary: Vocabulary) -> list[int]:
    """The code of each column of summaries."""
    return [*range(len(vocabulary.scales)), *_timed(vocabulary) * (len(SUMMARIES) - 1)]


def _timed(vocabulary: Vocabulary) -> list[int]:
    numeric = vocabulary.codes[: len(vocabulary.scales)]
    return [number for number, code in enumerate(numeric) if not code.startswith(STATIC_PREFIX)]


def summary_matrices(
    examples: Examples, vocabulary: Vocabulary, offset: float = 0.0
) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """Sparse rows x summaries (normal scores plus `offset`), and rows x codes (counts)."""
    table = summarise(vocabulary.encode(examples), ["row", "code"])
    counts = sparse.csr_matrix(
        (table["count"].to_numpy(), (table["row"].to_numpy(), table["code"].to_numpy())),
        shape=(len(examples), len(vocabulary.codes)),
        dtype=np.float32,
    )
    timed = _timed(vocabulary)
    table = table.drop_nulls("mean")
    position = (table["row"].to_numpy(), table["code"].to_numpy())
    blocks = [
        sparse.csr_matrix(
            (table[name].to_numpy() + np.float32(offset), position),
            shape=(len(examples), len(vocabulary.scales)),
        )
        for name in SUMMARIES
    ]
    # A static input's summaries are all the same, so it keeps only the first.
    values = sparse.hstack([blocks[0], *(block[:, timed] for block in blocks[1:])], format="csr")
    return values, counts
