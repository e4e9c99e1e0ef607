"""The inputs in their own units, as the terms of an equation that can be printed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from crossward.cohort.examples import Examples
from crossward.data.schema import STATIC_PREFIX
from crossward.preprocessing.features import Features
from crossward.preprocessing.matrices import piled
from crossward.preprocessing.summaries import Summaries, Values, summarised_once
from crossward.preprocessing.tables import recording_block, width_of
from crossward.preprocessing.vocabulary import Vocabulary, positions_by
from crossward.settings import MIN_CELL_COUNT

LAST, COUNT = "last", "count"
SUMMARIES = (LAST, "first", "lowest", "highest", "mean")


class Term(NamedTuple):
    """One number about a row, with an effect at each knot. A row that lacks the number has no effect.

    The effect is a straight line between knots. Beyond them it is flat, unless the term is `linear`.
    """

    code: str  # of the vocabulary, or a modality
    summary: str  # one of SUMMARIES, COUNT, or the number of a recording's column
    knots: Sequence[float] = (0.0, 1.0)
    linear: bool = False


def readings(examples: Examples, vocabulary: Vocabulary) -> Summaries:
    """The SUMMARIES of each row's codes, in their own units."""

    def compute(own: Examples) -> Summaries:
        known = vocabulary.numbered(own)
        values = Values(known, known.code, own.timeline)
        return values.summaries(map(values.plain().__getitem__, SUMMARIES))

    return summarised_once(examples, ("readings", vocabulary.digest), compute)


def readings_by_code(examples: Examples, vocabulary: Vocabulary) -> Iterator[tuple[str, Summaries]]:
    """In order of name."""
    found = readings(examples, vocabulary)
    places = {vocabulary.codes[number]: own for number, own in positions_by(found.code)}
    return ((code, found.take(places[code])) for code in sorted(places))


class Terms:
    """Some terms, laid out so that all are worked out together."""

    def __init__(self, terms: Sequence[Term], features: Features) -> None:
        self.features, vocabulary = features, features.vocabulary
        # The term that takes each summary of each code, and each column of each modality, or -1.
        self._of_code = np.full((len(vocabulary.codes), len(SUMMARIES) + 1), -1, np.int32)
        self._of_column = {m.name: np.full(width_of(m), -1, np.int32) for m in features.modalities}
        sizes = [len(term.knots) for term in terms]
        self._first, self._linear = (
            np.cumsum([0, *sizes]),
            np.array([t.linear for t in terms], bool),
        )
        self._knots = np.full((max(sizes, default=1) + 1, len(terms)), np.inf)
        for number, (code, summary, knots, linear) in enumerate(terms):
            own = (0, 1) if linear else knots
            self._knots[: len(own), number] = own
            if summary.isdigit():
                self._of_column[code][int(summary) - 1] = number
            else:
                self._of_code[vocabulary.number_of[code], (*SUMMARIES, COUNT).index(summary)] = (
                    number
                )

    def _entries(self, examples: Examples) -> Iterator[np.ndarray]:
        """The row, the term and the number of all that the rows have."""
        found = readings(examples, self.features.vocabulary)
        term, x = self._of_code[found.code], np.column_stack([found.values, found.events])
        at = (term >= 0) & ~np.isnan(x)
        parts = [(found.row.repeat(at.sum(1)), term[at], x[at])]
        for modality, table in self.features.recordings(examples):
            block = recording_block(modality, table, len(examples), examples.cache).tocoo()
            at = (term := self._of_column[modality.name][block.col]) >= 0
            parts.append((block.row[at], term[at], block.data[at]))
        return map(np.concatenate, zip(*parts, strict=True))

    def values(self, examples: Examples) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each term, the rows that have its number, and that number. The examples are in memory."""
        row, term, x = self._entries(examples)
        order = term.argsort(kind="stable")
        places = np.split(order, term[order].searchsorted(np.arange(len(self._linear))))[1:]
        return [(row[own], x[own]) for own in places]

    def knot_weights(self, examples: Examples) -> sparse.csr_matrix:
        """Rows x the knots of all terms. Times the effects at the knots, it gives each row's total."""
        return piled(map(self._knot_weights, examples.parts()), examples.spill)

    def _knot_weights(self, examples: Examples) -> sparse.csr_matrix:
        row, term, x = self._entries(examples)
        left, curved = np.zeros(len(x), np.int32), ~self._linear[term]
        for knots in self._knots[1:-1]:
            left += x >= knots[term]
        left *= curved
        low, high = self._knots[left, term], self._knots[left + 1, term]
        share = (x - low) / (high - low)
        share[curved & (share < 0)] = 0
        column, weight = self._first[term] + left, np.concatenate([1 - share, share])
        at = weight != 0
        places = np.concatenate([row, row])[at], np.concatenate([column, column + 1])[at]
        return sparse.csr_matrix((weight[at], places), (len(examples), self._first[-1]))


def possible_terms(examples: Examples, features: Features) -> Iterator[tuple[Term, np.ndarray]]:
    """Each linear term, with the values that it takes. An input that is measured once has just one."""
    vocabulary, sample = features.vocabulary, examples.sample()
    terms = []
    for code, own in readings_by_code(sample, vocabulary):
        repeats = (own.events > 1).sum() >= MIN_CELL_COUNT
        summaries = [*SUMMARIES, COUNT] if repeats else [LAST]
        terms += [
            Term(code, s, linear=True)
            for s in (summaries if code in vocabulary.scale_of else [COUNT])
        ]
    for modality in features.modalities:
        terms += [Term(modality.name, str(n + 1), linear=True) for n in range(width_of(modality))]
    return zip(terms, (x for _, x in Terms(terms, features).values(sample)), strict=True)


def by_variable(terms: Sequence[Term]) -> list[list[int]]:
    """The levels of a static category go together, since a row has only one. Other terms are alone."""
    groups: dict[str | int, list[int]] = {}
    for number, term in enumerate(terms):
        groups.setdefault(term.code.partition("=")[0] if is_level(term) else number, []).append(
            number
        )
    return list(groups.values())


def is_level(term: Term) -> bool:
    return term.summary == COUNT and term.code.startswith(STATIC_PREFIX)


def rounded(values: np.ndarray, scale: Sequence[float]) -> np.ndarray:
    """To a power of ten that is at most a tenth of the spread in the middle of this scale.

    A scale of whole numbers gives whole numbers.
    """
    low, high = np.quantile(scale, [0.35, 0.65])
    decimals, is_whole = (
        1 - int(np.floor(np.log10(high - low or 1))),
        np.mean(np.mod(scale, 1) == 0) > 0.8,
    )
    return np.round(values, min(decimals, 0) if is_whole else decimals) + 0.0
