"""What every modality does."""

import hashlib
import uuid
from collections.abc import Callable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from crossward.cohort.examples import Held
from crossward.data.media.recording import BLANK, Recording
from crossward.settings import Settings

Form = Literal["wave", "spectrogram", "image", "words", "vectors"]
Store = Path | Held | None

SAMPLED = 400
SCRAP = 0.25  # of a piece, or of the fullest recording beside it


class Modality(Settings):
    """One named kind of recording, with all that was fitted to it on the training rows."""

    name: str
    summary_mean: list[float] = []
    summary_scale: list[float] = []

    @property
    def form(self) -> Form:
        raise NotImplementedError

    def pieces(self, recording: Recording, cache: Store) -> np.ndarray:
        """One or more arrays of the same shape. Each becomes a token."""
        raise NotImplementedError

    def describe(self, recording: Recording, cache: Store) -> np.ndarray:
        """A vector for the baselines, with NaN for what is absent."""
        raise NotImplementedError

    def amount(self, recording: Recording, cache: Store) -> float:
        """How much of one piece the recording can fill, from 0 to 1."""
        return float(recording.digest != BLANK)

    def informative(self, table: pl.DataFrame, cache: Store) -> pl.DataFrame:
        """Less the blank recordings, and any scrap that would count as much as a whole one."""
        amount = pl.Series(
            [self.amount(recording, cache) for recording in each(table)], dtype=pl.Float64
        )
        return table.filter(amount > SCRAP * pl.lit(amount).max().over("row"))

    @property
    def kinds_of_summary(self) -> np.ndarray:
        """A number for each. Those of one kind tend to have weights of one size."""
        return np.zeros(len(self.summary_mean), int)

    def summary(self, recording: Recording, cache: Store) -> np.ndarray:
        return self.standardised(self.describe(recording, cache))

    def standardised(self, vectors: np.ndarray) -> np.ndarray:
        scores = (vectors - np.array(self.summary_mean)) / np.array(self.summary_scale)
        return scores.clip(-3, 3).astype(np.float32)

    def summary_statistics(self, table: pl.DataFrame, cache: Store) -> dict[str, list[float]]:
        described = np.ma.masked_invalid([self.describe(r, cache) for r in each(sample(table))])
        return {
            "summary_mean": np.ma.filled(described.mean(0), 0).tolist(),
            "summary_scale": np.ma.filled(described.std(0) + 1e-6, 1).tolist(),
        }


def each(table: pl.DataFrame) -> Iterator[Recording]:
    for values in table.select(field.name for field in fields(Recording)).iter_rows():
        yield Recording(*values)


def sample(table: pl.DataFrame) -> pl.DataFrame:
    return table.gather_every(-(-table.height // SAMPLED))


def cached(cache: Store, key: tuple[object, ...], compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Computed once. With a folder it is kept on disk, so that memory follows the batch."""
    if cache is None:
        return compute()
    if isinstance(cache, Held):
        return cache.kept(repr(key), compute)
    path = cache / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.npy"
    try:
        return np.load(path, allow_pickle=False)
    except FileNotFoundError:
        # Another process may be making the same file, and must never read half of it.
        own = path.with_suffix(f".{uuid.uuid4().hex}.npy")
        np.save(own, array := compute(), allow_pickle=False)
        own.replace(path)
        return array
