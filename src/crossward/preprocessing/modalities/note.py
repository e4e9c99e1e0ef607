"""Notes: hashed words and word pairs, or a pretrained encoder's tokens. None is ever cut short."""

import itertools
import re
import zlib
from collections import Counter
from functools import cached_property
from typing import Literal, Self

import numpy as np
import polars as pl

from crossward.data.media.recording import Recording
from crossward.preprocessing.modalities import backbones
from crossward.preprocessing.modalities.base import Form, Modality, Store, cached, each
from crossward.preprocessing.modalities.settings import NoteSettings
from crossward.settings import MIN_CELL_COUNT

BUCKETS = 2**20
MOST_TERMS = 20_000
PADDING = -1


class Note(Modality):
    kind: Literal["text"] = "text"
    settings: NoteSettings
    terms: list[int] = []  # the buckets that enough training subjects have, sorted

    @classmethod
    def fit(cls, name: str, table: pl.DataFrame, settings: NoteSettings, cache: Store) -> Self:
        note = cls(name=name, settings=settings)
        if settings.pretrained:
            return note.model_copy(update=note.summary_statistics(table, cache))
        subjects: Counter[int] = Counter()
        for own in table.partition_by("subject"):
            subjects.update({int(b) for r in each(own) for b in np.unique(note._hashed(r, cache))})
        subjects.pop(PADDING, None)
        common = sorted(subjects, key=lambda bucket: (-subjects[bucket], bucket))[:MOST_TERMS]
        return note.model_copy(
            update={"terms": sorted(b for b in common if subjects[b] >= MIN_CELL_COUNT)}
        )

    @property
    def form(self) -> Form:
        return "vectors" if self.settings.pretrained and not self.settings.fine_tune else "words"

    def pieces(self, recording: Recording, cache: Store) -> np.ndarray:
        if self.form == "vectors":
            return self.standardised(self._embedded(recording, cache))
        if self.settings.pretrained:
            return self._tokens(recording, cache)
        hashed = self._hashed(recording, cache)
        position = np.searchsorted(self._term_array, hashed)
        return np.where(self._term_array[position] == hashed, position, PADDING)

    def describe(self, recording: Recording, cache: Store) -> np.ndarray:
        return self._embedded(recording, cache).mean(0)

    def summary(self, recording: Recording, cache: Store) -> np.ndarray:
        """Without a pretrained encoder, 1 for each term that is present."""
        if self.settings.pretrained:
            return super().summary(recording, cache)
        present = np.full(len(self.terms) + 1, np.nan, np.float32)
        present[self.pieces(recording, cache)] = 1
        return present[:PADDING]

    @cached_property
    def _term_array(self) -> np.ndarray:
        return np.array([*self.terms, BUCKETS])

    def _hashed(self, recording: Recording, cache: Store) -> np.ndarray:
        def compute() -> np.ndarray:
            words = re.findall(r"\w+", recording.note().casefold())
            # Pairs let "no fever" differ from "fever".
            terms = (t for a, b in itertools.pairwise(["", *words]) for t in (b, f"{a} {b}"))
            buckets = [zlib.crc32(term.encode()) % BUCKETS for term in terms]
            return _in_rows(_chunks(buckets, 2 * self.settings.words), 2 * self.settings.words)

        return cached(cache, (recording.digest, self.settings.words), compute)

    def _tokens(self, recording: Recording, cache: Store) -> np.ndarray:
        place, words = str(self.settings.pretrained), self.settings.words
        key = (recording.digest, words, place)
        return cached(
            cache, key, lambda: _in_rows(backbones.tokenise(place, recording.note(), words), words)
        )

    def _embedded(self, recording: Recording, cache: Store) -> np.ndarray:
        place = str(self.settings.pretrained)
        key = (recording.digest, self.settings.words, place, "embedded")
        return cached(
            cache, key, lambda: backbones.embed("text", place, self._tokens(recording, None))
        )


def _chunks(items: list[int], size: int) -> list[list[int]]:
    return [items[start : start + size] for start in range(0, max(len(items), 1), size)]


def _in_rows(chunks: list[list[int]], size: int) -> np.ndarray:
    return np.array([chunk + [PADDING] * (size - len(chunk)) for chunk in chunks], dtype=np.int64)
