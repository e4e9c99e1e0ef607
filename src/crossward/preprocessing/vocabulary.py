"""The codes that a model knows, and the scale of each one's values."""

import hashlib
import json
from collections.abc import Container, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtr

from crossward.cohort.examples import ELAPSED, Examples
from crossward.cohort.timeline import HOUR
from crossward.data.arrays import Cell, EventArrays
from crossward.data.parsing.cells import NO_NUMBER
from crossward.data.schema import STATIC_PREFIX
from crossward.errors import InputError
from crossward.settings import MIN_CELL_COUNT

MOST_CODES = 20_000
EXTREMES = 3  # a scale ends where this many subjects lie at or beyond it
SCORES = np.linspace(-3, 3, 61)


class Coded(NamedTuple):
    """Inputs with `code` as a position in a vocabulary, or -1. NaN is no time, or no value."""

    row: np.ndarray
    hours: np.ndarray
    code: np.ndarray
    value: np.ndarray

    def take(self, index: np.ndarray) -> "Coded":
        return Coded(self.row[index], self.hours[index], self.code[index], self.value[index])


@dataclass(frozen=True)
class Vocabulary:
    """Numeric codes come first. For each, `scales` pairs quantiles with their normal scores."""

    codes: list[str]
    shares: list[float]  # of the training subjects who have each code
    scales: list[tuple[list[float], list[float]]]
    modalities: dict[str, float] = field(default_factory=dict)  # with their shares
    channels: dict[str, list[str]] = field(default_factory=dict)  # of each signal modality
    timed: bool = True
    span: float = 1.0  # hours before the prediction, as far as the inputs usually reach back

    @classmethod
    def fit(cls, examples: Examples) -> "Vocabulary":
        timeline = examples.timeline
        events = _with_elapsed(examples) if timeline.repeats else examples.arrays
        plain = {c.code for c in events.cells if c.category is None and c.number is not None}
        inputs = examples.beside(_named_table(events, plain), "subject")
        valued = pl.col("subject").filter(pl.col("value").is_not_null()).n_unique()
        known = (
            inputs.group_by("code")
            .agg(subjects=pl.col("subject").n_unique(), valued=valued)
            .filter(pl.col("subjects") >= MIN_CELL_COUNT)
            .sort("subjects", "code", descending=[True, False])
            .head(MOST_CODES)
        )
        modalities, channels = _common_recordings(examples)
        if known.is_empty() and not modalities:
            raise InputError(
                f"No input is known by the prediction time for {MIN_CELL_COUNT} or more training subjects. "
                "Name feature columns in data.static, add events, or move task.predict_at later."
            )
        numeric = known.filter(pl.col("valued") >= MIN_CELL_COUNT)["code"]
        scales = numeric_scales(inputs.filter(pl.col("code").is_in(numeric.implode())))
        known = known.sort(pl.col("valued") < MIN_CELL_COUNT, "code")
        hours = pl.concat([timeline.ages(examples.events), examples.recordings["hours"]])
        # With repeated predictions, a few long stays would make the last days count as recent.
        reach = 0.5 if timeline.repeats and timeline.lookback is None else 0.99
        return cls(
            known["code"].to_list(),
            (known["subjects"] / examples.rows["subject"].n_unique()).to_list(),
            list(scales.values()),
            modalities,
            channels,
            timed=bool(hours.count()),
            span=max(hours.quantile(reach) or 0.0, 1.0),
        )

    def to_json(self) -> dict[str, Any]:
        return {own.name: getattr(self, own.name) for own in fields(self)}

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([*self.to_json().values()]).encode()).hexdigest()

    @cached_property
    def scale_of(self) -> dict[str, tuple[list[float], list[float]]]:
        return dict(zip(self.codes, self.scales, strict=False))

    @cached_property
    def share_of(self) -> dict[str, float]:
        return dict(zip(self.codes, self.shares, strict=True))

    @cached_property
    def number_of(self) -> dict[str, int]:
        return {code: number for number, code in enumerate(self.codes)}

    @cached_property
    def is_event(self) -> np.ndarray:
        return np.array([not code.startswith(STATIC_PREFIX) for code in self.codes], bool)

    @cached_property
    def _curves(self) -> list[np.ndarray]:
        return [np.array(scale) for scale in self.scales]

    @property
    def has_events(self) -> bool:
        return bool(self.is_event.any())

    @property
    def always_given(self) -> list[str]:
        """The static numbers that every training subject had."""
        return [c for c in self.scale_of if c.startswith(STATIC_PREFIX) and self.share_of[c] == 1]

    @property
    def variables(self) -> list[str]:
        """The variable that each code belongs to. A category's code is `variable=category`."""
        numeric = len(self.scales)
        return [*self.codes[:numeric], *(code.partition("=")[0] for code in self.codes[numeric:])]

    def with_codes_of(self, other: "Vocabulary", shares: dict[str, float]) -> "Vocabulary":
        """Its own variables keep their scales. A code that is not in `shares` has a share of 0."""
        known = set(self.variables)
        scales = {c: s for c, s in other.scale_of.items() if c not in known} | self.scale_of
        levels = {*self.codes, *(c for c in other.codes if c.partition("=")[0] not in scales)}
        codes = [*sorted(scales), *sorted(levels - scales.keys())]
        return replace(
            self,
            codes=codes,
            shares=[shares.get(code, 0.0) for code in codes],
            scales=[scales[code] for code in sorted(scales)],
            timed=self.timed or other.timed,
        )

    def usable(self, examples: Examples) -> pl.DataFrame:
        """The recordings of known modalities, less signals that have no known channel."""
        known = [
            (pl.col("modality") == name)
            & (
                name not in self.channels
                or pl.col("has_channels")
                .list.eval(pl.element().is_in(self.channels[name]))
                .list.any()
            )
            for name in self.modalities
        ]
        return examples.recordings.filter(pl.any_horizontal(pl.lit(False), *known))

    def named(self, examples: Examples) -> pl.DataFrame:
        """The `events` under the names that `codes` would have for them."""
        return _named_table(self._inputs(examples), self.scale_of)

    def _inputs(self, examples: Examples) -> EventArrays:
        return _with_elapsed(examples) if ELAPSED in self.share_of else examples.arrays

    def numbered(self, examples: Examples, *, unknown_too: bool = False) -> Coded:
        """As `named`."""
        inputs = self._inputs(examples)
        names, value = _named(inputs, self.scale_of)
        numbers = (self.number_of.get(name, -1) if name else -2 for name in names)
        found = Coded(inputs.row, inputs.hours, code := inputs.spread(numbers, np.int32), value)
        return found if (keep := code >= -unknown_too).all() else found.take(keep)

    def encode(self, examples: Examples) -> Coded:
        """As `numbered`, with `value` as a normal score."""
        known = self.numbered(examples)
        scores = np.full(len(known.code), np.nan, dtype=np.float32)
        for code, own in positions_by(known.code):
            if code < len(self.scales):
                scores[own] = np.interp(
                    known.value[own], self._curves[code][0], self._curves[code][1]
                )
        scores[np.isnan(known.value)] = np.nan
        return known._replace(value=scores)


def positions_by(code: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each code that is there, in order, and where it is."""
    order = code.astype(np.uint16).argsort(kind="stable")  # a radix sort
    counts = np.bincount(code)
    present, start = counts.nonzero()[0], 0
    for number, stop in zip(present.tolist(), counts[present].cumsum().tolist(), strict=True):
        yield number, order[start:stop]
        start = stop


def _common_recordings(examples: Examples) -> tuple[dict[str, float], dict[str, list[str]]]:
    recordings, subject = examples.recordings, examples.rows["subject"]
    counts = (
        recordings.select(
            "modality", "kind", "has_channels", subject=subject.gather(recordings["row"])
        )
        .explode("has_channels", empty_as_null=True)
        .group_by("modality", "has_channels")
        .agg(pl.col("subject").n_unique())
        .filter(pl.col("subject") >= MIN_CELL_COUNT)
        .sort("modality", "has_channels")
        .group_by("modality", maintain_order=True)
        .agg(pl.col("subject").max() / subject.n_unique(), pl.col("has_channels").drop_nulls())
        .rows()
    )
    return {name: share for name, share, _ in counts}, {name: c for name, _, c in counts if c}


def _with_elapsed(examples: Examples) -> EventArrays:
    """The time since admission is a static input that each row gives anew."""
    inputs, rows = examples.arrays, len(examples)
    more = (
        np.arange(rows, dtype=np.uint32),
        np.full(rows, np.nan),
        examples.timeline.elapsed / HOUR,
        np.full(rows, len(inputs.cells)),
    )
    row, hours, value, cell = (np.concatenate(pair) for pair in zip(inputs[:4], more, strict=True))
    return EventArrays(row, hours, value, cell, [*inputs.cells, Cell(ELAPSED, number="")])


def _name(cell: Cell, numeric: Container[str]) -> str:
    """A category becomes a code of its own, `code=category`. What is missing has no name.

    The training rows say which codes are numeric. There `> 89` is a number and `NA` is missing.
    """
    code, category, _, number = cell
    if code in numeric and category in NO_NUMBER:
        return ""
    return code if code in numeric and number is not None else f"{code}={category}"


def _named(inputs: EventArrays, numeric: Container[str]) -> tuple[list[str], np.ndarray]:
    """Each cell's name, and each input's value unless it is a category."""
    names = [cell.code if cell.category is None else _name(cell, numeric) for cell in inputs.cells]
    is_number = (name == cell.code for name, cell in zip(names, inputs.cells, strict=True))
    return names, np.where(inputs.spread(is_number, bool), inputs.value, np.nan)


def _named_table(inputs: EventArrays, numeric: Container[str]) -> pl.DataFrame:
    names, value = _named(inputs, numeric)
    named = inputs._replace(value=value, cells=list(map(Cell, names)))
    return (
        (named if all(names) else named.take(inputs.spread(map(bool, names), bool)))
        .frame()
        .drop("category")
    )


def numeric_scales(inputs: pl.DataFrame) -> dict[str, tuple[list[float], list[float]]]:
    """In order of code. `inputs` has each one's `subject`."""
    values = inputs.lazy().drop_nulls("value")
    ends = (
        values.group_by("code", "subject")
        .agg(lowest=pl.min("value"), highest=pl.max("value"))
        .group_by("code")
        .agg(
            pl.col("lowest").bottom_k(EXTREMES).max(),
            pl.col("highest").top_k(EXTREMES).min(),
            subjects=pl.len(),
        )
        .filter(pl.col("subjects") >= MIN_CELL_COUNT)
    )
    table = values.group_by("code").agg("value").join(ends, on="code").sort("code").collect()
    scales = map(_scale, table["value"], table["lowest"], table["highest"])
    return dict(zip(table["code"], scales, strict=True))


def _scale(values: pl.Series, lowest: float, highest: float) -> tuple[list[float], list[float]]:
    # What lies beyond these belongs to single patients, however often it was measured in them.
    quantiles = np.quantile(values.to_numpy(), ndtr(SCORES)).clip(lowest, highest)
    if quantiles[0] == quantiles[-1]:  # a rare flag
        quantiles[[0, -1]] = lowest, highest
    distinct, index = np.unique(quantiles, return_inverse=True)
    return distinct.tolist(), (np.bincount(index, SCORES) / np.bincount(index)).tolist()
