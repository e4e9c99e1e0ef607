"""From one record to what a model is handed, by the rules for files."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from crossward.cohort.cut import KNOWN_AT_END, at_stay_end, known_between, static_values
from crossward.cohort.examples import NO_RECORDINGS
from crossward.cohort.recordings import cut_recordings, in_order
from crossward.cohort.settings import Timing
from crossward.data.arrays import EventArrays
from crossward.data.column_types import READS_THE_CLOCK
from crossward.data.formats.frames import FrameData
from crossward.data.parsing.names import header_key, unit_column
from crossward.data.parsing.times import TIME
from crossward.data.parsing.units import conversion
from crossward.data.records import Records
from crossward.data.schema import OPERAND, STATIC_PREFIX
from crossward.errors import InputError, RecordError
from crossward.model.live.cells import PLAIN, REMEMBERED, Cells, as_cell
from crossward.model.live.clock import BLANK, MICROSECOND, RecordClock
from crossward.model.live.shapes import Event, Record, Recording
from crossward.model.model import Model

IDS = ("subject_id", "stay_id")
OWN_KEYS = (*IDS, "site", "start", "end", "hospital_end")
MOST_WORDS = 2000  # different values in a record that are not plain numbers
Key = tuple[str, str | None, str | None]  # a code, a category and a unit
Row = tuple[tuple[str, str | None], ...]


@dataclass(frozen=True)
class Stay:
    """A record that has been read. `texts` has the stay's cells, and times are in microseconds."""

    texts: dict[str, str | None]
    clock: RecordClock
    end: int
    now: int
    keys: list[Key]
    key: np.ndarray  # for each static input, and then each event
    value: np.ndarray
    time: np.ndarray  # when each event became known
    recordings: Records | None

    def known(self, moment: int, timing: Timing) -> EventArrays:
        since = (
            self.clock.start if timing.lookback is None else moment - timing.lookback // MICROSECOND
        )
        statics, owner = len(self.key) - len(self.time), (self.time == BLANK).astype(int)
        _, index, hours = known_between(owner, self.time, *np.array([[0], [since], [moment]]))
        index = np.concatenate([np.arange(statics), statics + index])
        hours, row = (
            np.concatenate([np.full(statics, np.nan), hours]),
            np.zeros(len(index), np.uint32),
        )
        return EventArrays.keyed(row, hours, self.value[index], self.key[index], self.keys)

    def recorded(self, moment: int, timing: Timing) -> pl.DataFrame:
        if self.recordings is None:
            return NO_RECORDINGS
        time = pl.lit(None if moment == BLANK else moment).cast(TIME)
        points = self.recordings.stays.with_row_index("row").with_columns(prediction_time=time)
        try:
            return in_order(cut_recordings(self.recordings, points, timing))
        except InputError as error:
            raise RecordError("recordings", str(error)) from None


class RecordReader:
    """`fields` are the keys of a stay that the model reads: its inputs, or what they are derived from."""

    def __init__(self, model: Model) -> None:
        self.inputs = inputs = model.inputs
        self.cells, self._units, self._times = Cells(inputs), model.schema.units, inputs.times
        self._sites = {site.lower() for site in model.about["sites"]}
        self._looks_back = model.timing.lookback is not None
        self.sources = {name: set(inputs.sources(name)) for name in map(header_key, inputs.static)}
        self.plain = [name for name in self.sources if name not in inputs.derive]
        self.fields = sorted(set().union(*self.sources.values()) - {"start", "end"})
        definitions = " ".join(inputs.derive.values())
        self.needs_date = "start" in self._times and bool(
            self._times - {"start", "end"} or re.search(READS_THE_CLOCK, definitions)
        )
        self._reads_hour = re.search(r"(?i)(extract|date_part)\W+hour|%[HI]", definitions)
        self._derived = lru_cache(REMEMBERED)(self._derive)

    def read(self, record: Record, *, events: bool, recordings: bool) -> Stay:
        """The model may have no use for `events` or for `recordings`."""
        stay = {header_key(name): given for name, given in record["stay"].items()}
        if len(stay) < len(record["stay"]):
            raise RecordError("stay", "Two of its keys differ only in letter case or spaces.")
        texts = {
            name: _text(given, f"stay.{name}")
            for name, given in stay.items()
            if name not in OWN_KEYS[3:]
        }
        unit, unknown = (
            record.get("time_unit") or self.inputs.time_unit,
            self.inputs.midnight == "unknown",
        )
        clock = RecordClock(stay.get("start"), unit, midnight_is_unknown=unknown)
        end = left = clock.end(stay.get("end"), "stay.end")
        if "hospital_end" in stay:
            left = clock.end(stay["hospital_end"], "stay.hospital_end")
        for name in stay.keys() & OWN_KEYS[3:]:
            texts[name] = _text(stay[name], f"stay.{name}")

        numbers: dict[Key, int] = {}
        statics = self._statics(texts, clock)
        listed = record.get("events", []) if events else []
        key, value, time = self._events(listed, texts, clock, left, numbers)
        key = [numbers.setdefault(own, len(numbers)) for own, _ in statics] + key
        value = [own for _, own in statics] + value
        files = self._recordings(record.get("recordings", []) if recordings else [], texts, clock)
        now = clock.moment(record.get("at"))
        return Stay(
            texts,
            clock,
            end,
            now,
            list(numbers),
            np.array(key, int),
            np.array(value, float),
            time,
            files,
        )

    def _unit(self, code: str, written: str | None, site: str | None, field: str) -> str | None:
        unit = self.cells.unit(code, written, site)
        if not unit and self.cells.code(code).units and (site or "").lower() not in self._sites:
            raise RecordError(
                field,
                "Its unit was declared by site, and the stay's `site` is none of those. State its unit.",
            )
        return unit

    def _statics(self, texts: dict[str, str | None], clock: RecordClock) -> list[tuple[Key, float]]:
        found, site = [], texts.get("site")
        units = [name for name in texts if name.endswith(("_unit", "_units", "_uom"))]
        for name in self.fields if self.inputs.source_units else ():
            if texts.get(name):
                self._unit(
                    STATIC_PREFIX + name,
                    texts.get(unit_column(units, name) or ""),
                    site,
                    f"stay.{name}",
                )
        for name in self.plain:
            try:
                value, category = self.cells.read(code := STATIC_PREFIX + name, texts.get(name))
            except ValueError as error:
                raise RecordError(code, str(error)) from None
            found.append(
                (
                    code,
                    category,
                    texts.get(unit_column(units, name) or "") if units else None,
                    value,
                )
            )
        present = {*texts, "start"} if clock.dated or not self.needs_date else {*texts} - {"start"}
        if names := tuple(
            n for n in self.sources if n in self.inputs.derive and self.sources[n] <= present
        ):
            needed = {"site", *units}.union(*(self.sources[name] for name in names))
            needed |= {"start"} if self._times else set()
            row = tuple(
                (name, self._operand(name, texts)) for name in sorted(needed & texts.keys())
            )
            found += self._derived(names, row, clock.unit)
        return [
            ((code, category, self.cells.unit(code, written, site)), value)
            for code, category, written, value in found
            if category is not None or not math.isnan(value)
        ]

    def _operand(self, name: str, texts: dict[str, str | None]) -> str | None:
        """As the files would have it that the expression was written for."""
        if not (text := texts[name]):
            return None
        if name in self._times:
            if self._reads_hour and text.upper().endswith("Z"):
                raise RecordError(
                    f"stay.{name}",
                    "The model reads the hour of the day, so write it with the hospital's own UTC offset.",
                )
            zone = re.search(r":.*(Z|[-+]\d\d:?\d\d)$", texts.get("start") or "")
            return (
                f"{text}T23:59:59.999999{zone[1]}"
                if zone and len(text) == len("2024-03-14")
                else text
            )
        # Where an input replaces the column that it is derived from, nothing else converts that column.
        stated = self.cells.unit("", texts.get(unit_column(list(texts), name) or ""), None)
        usual = self._units.get(f"{STATIC_PREFIX}{name}{OPERAND}{name}")
        if (
            stated
            and usual
            and PLAIN.fullmatch(text)
            and (change := conversion(name, stated, usual))
        ):
            return f"{float(text) * change[0] + change[1]:.10g}"
        return text

    def _derive(
        self, names: tuple[str, ...], row: Row, unit: str | None
    ) -> list[tuple[str, Any, None, float]]:
        try:
            records = self._as_files(names, dict(row), unit)
            found = list(static_values(records.columns, names))
        except InputError as error:
            raise RecordError("stay", str(error)) from None
        return [
            (STATIC_PREFIX + n, own["category"][0], None, own["value"].to_numpy()[0])
            for n, own in found
        ]

    def _as_files(
        self,
        static: tuple[str, ...],
        texts: dict[str, str | None],
        unit: Any,
        **frames: pl.DataFrame,
    ) -> Records:
        stays = pl.DataFrame(
            [texts | {"subject_id": "1"}], dict.fromkeys([*texts, "subject_id"], pl.String)
        )
        data = FrameData(
            frames=frames | {"stays": stays},
            time_unit=unit,
            midnight=self.inputs.midnight or "exact",
        )
        return self.inputs.model_copy(update={"static": static}).read(data, None)

    def _events(
        self,
        events: list[Event],
        texts: dict[str, str | None],
        clock: RecordClock,
        left: int,
        numbers: dict[Key, int],
    ) -> tuple[list[int], list[Any], np.ndarray]:
        """Each one's number among the keys, its value and when it became known."""
        cells, site, words = self.cells, texts.get("site"), set[tuple[str, str | None]]()
        keys, values, times, billed, seen = [], [], [], [], dict[Key, int]()
        for number, event in enumerate(events):
            code, value, category, field = event["code"], event.get("value"), None, "time"
            try:
                time = clock.microseconds(event["time"])
                if "result_time" in event:
                    field = "result_time"
                    time = max(time, clock.microseconds(event["result_time"]))
                field = "value"
                if code.startswith(STATIC_PREFIX):
                    field = "code"
                    raise ValueError("A static input belongs in `stay`.")
                if not cells.is_plain(code, value):
                    value, category = cells.read(code, value)
                    words.add((code, category))
            except ValueError as error:
                raise RecordError(f"events[{number}].{field}", str(error)) from None
            if len(words) > MOST_WORDS:
                raise RecordError(
                    "events",
                    f"They have over the limit of {MOST_WORDS:,} different values in words.",
                )
            if (rules := cells.code(code)).ignored:
                continue
            if (key := seen.get(written := (code, category, event.get("unit")))) is None:
                unit = self._unit(code, written[2], site, f"events[{number}].unit")
                key = seen[written] = numbers.setdefault((code, category, unit), len(numbers))
            keys.append(key)
            values.append(value)
            times.append(time)
            billed.append(rules.billed)
        # With a lookback, an earlier stay's events count too, if they have dates.
        own = (e for e in events if not (self._looks_back and isinstance(e["time"], str | date)))
        _require_one("subject_id", events, texts, "events")
        _require_one("stay_id", own, texts, "events")
        known = np.array(times, np.int64)
        return (
            keys,
            values,
            _after_the_stay(known, billed, clock.start, left)
            if any(billed) or BLANK in times
            else known,
        )

    def _recordings(
        self, recordings: list[Recording], texts: dict[str, str | None], clock: RecordClock
    ) -> Records | None:
        if not recordings:
            return None
        for name in IDS:
            _require_one(name, recordings, texts, "recordings")
        for number, own in enumerate(recordings):
            is_note = own.get("text") and own.get("kind") in ("text", None)
            if not is_note and not (own.get("path") and own.get("kind")):
                raise RecordError(
                    f"recordings[{number}]", "It needs a `text`, or a `path` and a `kind`."
                )
        # The times are read here, so the file's reader gets them all as durations.
        times = [
            clock.read(own.get("time"), f"recordings[{n}].time") for n, own in enumerate(recordings)
        ]
        since = pl.Series(
            [None if own == BLANK else own - clock.start for own in times], dtype=pl.Duration("us")
        )
        types = dict.fromkeys(("kind", "modality", "path", "text", "channels"), pl.String) | {
            "rate": pl.Float64
        }
        table = pl.DataFrame(recordings, types).with_columns(subject_id=pl.lit("1"))
        table = (
            table.with_columns(time=since) if any("time" in own for own in recordings) else table
        )
        stay = {name: texts[name] for name in OWN_KEYS[3:] if name in texts}
        try:
            return self._as_files((), stay, clock.unit, recordings=table)
        except InputError as error:
            raise RecordError("recordings", str(error)) from None


def _text(given: Any, field: str) -> str | None:
    try:
        return as_cell(given)
    except ValueError as error:
        raise RecordError(field, str(error)) from None


def _require_one(name: str, rows: Iterable[Any], texts: dict[str, str | None], field: str) -> None:
    if len({texts.get(name), *[row.get(name) for row in rows]} - {None}) > 1:
        raise RecordError(
            field, f"They have another {name} than the stay, or several. Give one stay's."
        )


def _after_the_stay(time: np.ndarray, billed: list[bool], start: int, end: int) -> np.ndarray:
    """With billing codes and untimed events moved to the end, or blank if there is none yet."""
    times = pl.Series(np.array([start, end, *time], np.int64).view("datetime64[us]"))
    stays = pl.DataFrame({"subject": 0, "stay": 0, "start": times[:1]})
    events = pl.DataFrame({"time": times[2:], "billed": billed}).with_row_index("place")
    events = events.with_columns(
        subject=stays["subject"][0], stay=pl.when(pl.col("time").is_null()).then(0)
    )
    moved = at_stay_end(
        stays, times[1:2], events.cast({"subject": stays["subject"].dtype}), KNOWN_AT_END
    )
    found = np.full(len(time), BLANK)
    found[moved["place"].to_numpy()] = moved["time"].to_physical().to_numpy()
    return found
