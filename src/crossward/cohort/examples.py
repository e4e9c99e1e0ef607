"""What the methods are handed: nothing in it comes from after the prediction time."""

import hashlib
import itertools
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from crossward.cohort.timeline import Timeline, renumbered
from crossward.data.arrays import EventArrays
from crossward.data.schema import STATIC_PREFIX
from crossward.errors import TrainingError
from crossward.metrics.estimates import one_row_each
from crossward.outcomes.base import Outcome
from crossward.outcomes.binary import BINARY

T = TypeVar("T")
Condition = pl.Expr | pl.Series | np.ndarray

RECORDING_SCHEMA = pl.Schema(
    {
        "row": pl.UInt32(),
        "modality": pl.String(),
        "hours": pl.Float64(),
        "digest": pl.String(),
        "has_channels": pl.List(pl.String),
        "has_rate": pl.Float64(),
        # With the digest, the fields of a Recording.
        "kind": pl.String(),
        "path": pl.String(),
        "text": pl.String(),
        "channels": pl.List(pl.String),
        "rate": pl.Float64(),
        "span": pl.List(pl.Float64),
    }
)
NO_RECORDINGS = RECORDING_SCHEMA.to_frame()
LABELLED = pl.col("label").is_not_null()
FOLLOW_UP = ("days", "cause")  # see outcomes/survival.py
LABELS = pl.selectors.by_name("label", *FOLLOW_UP, require_all=False)
ALSO_PREFIX = "also."
ALSO = pl.selectors.starts_with(ALSO_PREFIX)  # see also.py
# Of a risk's rows: the stay had the outcome, whether or not within this prediction's horizon.
IS_CASE = pl.col("label").cast(pl.Boolean) | pl.col("outcome_time").is_not_null()
RECORD = "record"  # the modality of events and static inputs
ELAPSED = STATIC_PREFIX + "hours since admission"  # an input of a model that predicts repeatedly
NO_TIMES = Timeline.once(0)
PART_ROWS = 100_000


class Held(dict[Hashable, np.ndarray]):
    """Arrays in memory. Those that come first are kept, as far as there is room."""

    room = 2**28  # bytes

    def kept(self, key: Hashable, compute: Callable[[], np.ndarray]) -> np.ndarray:
        if key in self:
            return self[key]
        if (array := compute()).nbytes <= self.room:
            self[key], self.room = array, self.room - array.nbytes
        return array


@dataclass(frozen=True)
class Examples:
    """`rows` has one stay at one prediction time. `events` has each event and static input once.

    There `row` is a position in `rows`, as the `timeline` describes. `category` is the cell's text
    unless that is a plain number. A recording is listed for every row that knows it.
    """

    rows: pl.DataFrame
    events: pl.DataFrame
    recordings: pl.DataFrame = field(default_factory=NO_RECORDINGS.clone)
    cache: Path | Held = field(default_factory=Held)  # of prepared recordings; a folder is private
    outcome: Outcome = BINARY
    timeline: Timeline = NO_TIMES  # by default, each row is a stay of its own

    def __post_init__(self) -> None:
        if self.timeline is NO_TIMES:
            self.__dict__["timeline"] = Timeline.once(len(self))
        assert len(self.timeline.stay) == len(self)

    def __len__(self) -> int:
        return self.rows.height

    @property
    def inputs(self) -> pl.DataFrame:
        """All that each row knows, in order of row and code, oldest first.

        Where a stay has many rows, this is far larger than `events`.
        """
        return self.remembered("inputs", lambda: self.timeline.known(self.events))

    @property
    def arrays(self) -> EventArrays:
        """The `events`."""
        return self.__dict__.get("_arrays") or EventArrays.of(self.events)

    def with_arrays(self, arrays: EventArrays) -> "Examples":
        found = replace(self, events=arrays.frame())
        found.__dict__["_arrays"] = arrays
        return found

    @property
    def spill(self) -> Path | None:
        """Where the events are too many to hold, a folder for what is made from them."""
        return None

    def changed(self, change: Callable[["Examples"], "Examples"]) -> "Examples":
        """By a function that treats each stay on its own."""
        return change(self)

    @property
    def labels(self) -> np.ndarray:
        if "label" not in self.rows.columns:
            raise TrainingError("A method asked for the labels of rows that it was to predict.")
        return self.rows["label"].to_numpy()

    @property
    def targets(self) -> np.ndarray:
        """What the outcome's loss takes."""
        return self.remembered("targets", lambda: self.outcome.targets(self.rows))

    @property
    def digest(self) -> str:
        """Tells which of a cohort's rows these are, and their parts."""
        rows = self.rows.select(pl.exclude(r"^subgroup\..*$"))
        return hashlib.sha256(rows.hash_rows().to_numpy().tobytes()).hexdigest()

    @property
    def effective_size(self) -> int:
        return self.outcome.effective_size(self.rows)

    def beside(self, table: pl.DataFrame, *columns: str | pl.Expr) -> pl.DataFrame:
        """A table that has a `row`, such as the events, with these columns of that row."""
        return table.hstack(self.rows.select(columns)[table["row"]])

    def one_row_a_subject(self, most: int) -> "Examples":
        """Rows that are independent, so that the usual tests hold."""
        chosen = one_row_each(self.rows["subject"].to_numpy(), most)
        return self.filter(pl.int_range(pl.len()).is_in(pl.Series(chosen).implode()))

    def thinned(self, most: int = PART_ROWS, seed: int = 0) -> "Examples":
        """With repeated predictions, about `most` rows, evenly spaced in each stay. All are as likely."""
        return self if (keep := self.spaced(most, seed)).all() else self.filter(keep)

    def spaced(self, most: int = PART_ROWS, seed: int = 0) -> np.ndarray:
        """Which rows `thinned` keeps. On average a stay keeps at least one."""
        timeline = self.timeline
        share = min(1, max(most, timeline.stays) / max(len(self), 1))
        phase = np.random.default_rng(seed).random(timeline.stays)[timeline.stay]
        return (phase + share * np.arange(len(self))) % 1 < share

    def last_rows(self) -> "Examples":
        """Of each stay."""
        return self.filter(np.diff(self.timeline.stay, append=-1) != 0)

    def apart(self) -> "Examples":
        """With each row as a stay of its own, which has a copy of all that the row knows."""
        return replace(self, events=self.inputs, timeline=self.timeline.apart())

    def parts(self) -> Iterator["Examples"]:
        """All the rows in order, in parts of whole stays whose features fit in memory."""
        if len(self) <= 1.5 * PART_ROWS or not self.timeline.repeats:
            yield self
            return
        starts = np.unique(self.timeline.edges[self.timeline.stay[::PART_ROWS]]).tolist()
        for start, stop in itertools.pairwise([*starts, len(self)]):
            yield self.slice(start, stop - start)

    def sample(self, *, by_site: bool = False) -> "Examples":
        """As many subjects as fit in memory, drawn at random or equally from each site."""
        return self

    def filter(self, condition: Condition) -> "Examples":
        keep = self.rows.with_columns(keep=condition)["keep"].fill_null(False).to_numpy()
        return replace(
            self,
            rows=self.rows.filter(keep),
            events=self.timeline.kept(self.events, keep),
            recordings=renumbered(self.recordings, keep),
            timeline=self.timeline[keep],
        )

    def subset(self, condition: Condition, rows: pl.DataFrame | None = None) -> "Examples":
        """As `filter`, perhaps `with_rows`. While these examples last, it shares their features."""
        found = (self if rows is None else self.with_rows(rows)).filter(
            keep := self.rows.with_columns(keep=condition)["keep"].fill_null(False).to_numpy()
        )
        if type(self) is Examples and not self.timeline.repeats:
            found.remembered("origin", lambda: (weakref.ref(self), keep))
        return found

    @property
    def origin(self) -> tuple["Examples", np.ndarray] | None:
        """What it is a `subset` of, and which of those rows it has."""
        whole, keep = self.__dict__.get("_memory", {}).get("origin", (lambda: None, None))
        return None if (found := whole()) is None else (found, keep)

    def slice(self, start: int, length: int) -> "Examples":
        timeline, stop = self.timeline, start + length
        opening = int(timeline.edges[timeline.stay[start]]) if start < len(self) else start

        def part(table: pl.DataFrame) -> pl.DataFrame:
            first, last = table["row"].search_sorted(pl.Series([opening, stop]), "left")
            return table[first:last].with_columns(pl.col("row") - opening)

        found = replace(
            self,
            rows=self.rows[opening:stop],
            events=part(self.events),
            recordings=part(self.recordings),
            timeline=timeline[opening:stop],
        )
        return (
            found if opening == start else found.filter(pl.int_range(pl.len()) >= start - opening)
        )

    def remembered(self, key: Hashable, compute: Callable[[], T], *, briefly: bool = False) -> T:
        """Computed once for these examples, since several methods need the same features.

        What is kept `briefly` lasts as long as a blinded copy, so while one ensemble predicts.
        """
        memory = self.__dict__.setdefault("_brief" if briefly else "_memory", {})
        if key not in memory:
            memory[key] = compute()
        return memory[key]

    def with_rows(self, rows: pl.DataFrame, outcome: Outcome | None = None) -> "Examples":
        return replace(self, rows=rows, outcome=outcome or self.outcome)

    def blinded(self) -> "Examples":
        """With no outcomes, so that no prediction can use one."""
        if "label" not in self.rows.columns:
            return self
        blinded = self.with_rows(
            self.rows.drop(LABELS, ALSO, "known_at", "true_risk", strict=False)
        )
        blinded.__dict__["_memory"] = self.__dict__.setdefault("_memory", {})
        return blinded

    def suited(self) -> "Examples":
        """With the outcome as a fit to these rows models it."""
        outcome = self.outcome.suited_to(self.rows)
        changed = outcome.kind != self.outcome.kind
        return self.with_rows(self.rows.drop(FOLLOW_UP) if changed else self.rows, outcome)

    @staticmethod
    def joined(parts: Sequence["Examples"]) -> "Examples":
        starts = np.cumsum([0, *map(len, parts)]).tolist()
        events, recordings = (
            pl.concat(
                getattr(p, name).with_columns(pl.col("row") + s)
                for p, s in zip(parts, starts, strict=False)
            )
            for name in ("events", "recordings")
        )
        rows = pl.concat(part.rows for part in parts)
        timeline = Timeline.joined([part.timeline for part in parts])
        return replace(parts[0], rows=rows, events=events, recordings=recordings, timeline=timeline)

    def only(self, names: Sequence[str]) -> "Examples":
        """With no inputs but these variables and modalities."""
        return replace(
            self,
            events=self.events.filter(pl.col("code").is_in(names)),
            recordings=self.recordings.filter(pl.col("modality").is_in(names)),
        )

    def without(self, modality: str) -> "Examples":
        if modality == RECORD:
            return replace(self, events=self.events.clear())
        return replace(self, recordings=self.recordings.filter(pl.col("modality") != modality))
