"""The answer to one record."""

import threading
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, cast

import numpy as np
import polars as pl

from crossward.cohort.examples import ELAPSED, Examples
from crossward.cohort.timeline import HOUR, Timeline
from crossward.data import dictionary
from crossward.data.arrays import EventArrays
from crossward.data.parsing.names import header_key
from crossward.data.schema import INPUT_SCHEMA, STATIC_PREFIX, name_of
from crossward.errors import Doubt, InputError, RecordError, quoted
from crossward.evaluation.tables import value_columns
from crossward.model.guard import guard_one
from crossward.model.live.clock import BLANK, MICROSECOND
from crossward.model.live.reader import IDS, OWN_KEYS, RecordReader, Stay
from crossward.model.live.shapes import Answer, Record, checked
from crossward.model.model import Model
from crossward.model.scoring import TIMELINESS, outputs, timeliness
from crossward.model.statuses import SCORED, judge
from crossward.outcomes.base import OUTPUT

RARELY = 0.01  # the share of training stays with an unknown input, below which one gets a note
OVERLONG = 5  # times the longest stays in training
ONE_ROW = pl.DataFrame({"subject": [0], "site": pl.Series([None], dtype=pl.String)})
NO_INPUTS = INPUT_SCHEMA.to_frame()
# Networks on a GPU, tokenisers and other packages' methods may all have state of their own.
_PREDICTING = threading.Lock()


class Scorer:
    def __init__(self, model: Model) -> None:
        self.model, self.reader = model, RecordReader(model)
        self._known = {
            *model.vocabulary.variables,
            *model.vocabulary.codes,
            *model.vocabulary.modalities,
        }
        self._aliases = set(map(_alias, self._known))
        self.keys = {*OWN_KEYS, *self.reader.fields}
        self.keys |= {
            f"{name}_{ending}" for name in self.reader.fields for ending in ("unit", "units", "uom")
        }

    def score(self, given: object, *, explain: bool) -> Answer:
        return self.answer(record := checked(given), self.read(record), explain=explain)

    def answer(self, record: Record, stay: Stay, *, explain: bool) -> Answer:
        model, (moment, status) = self.model, self.when(stay)
        notes, unknown, columns = list[str](), sorted(stay.texts.keys() - self.keys), None
        if status == SCORED:
            examples = self._examples(stay, moment, record)
            judged = judge(model, examples, ())
            status, codes = judged.statuses[0], self._unknown(examples)
            notes = [
                *judged.remarks["note"].to_list(),
                *self._notes(stay, examples, unknown, codes),
            ]
            if model.vocabulary.modalities and "recordings" not in record:
                notes.append("The record has no `recordings`, so the model runs without them.")
            unknown += codes
            if status == SCORED:
                with _PREDICTING:
                    columns = outputs(model, judged.examples, explain=explain)
        elif status == "ended":
            notes = ["The stay ended before the prediction time, or before it began."]
        else:
            notes = [f"It is too early: the model predicts {model.timing.in_words}."]
        answer = {
            **{name: stay.texts[name] for name in IDS if stay.texts.get(name)},
            "status": status,
            **answered(model, columns, explain=explain),
            "prediction_time": stay.clock.show(moment),
            "notes": notes,
            "unknown": unknown,
            "model_id": model.id,
        }
        return cast(Answer, answer)

    def read(self, record: Record) -> Stay:
        vocabulary = self.model.vocabulary
        if vocabulary.has_events and not record.keys() & {"events", "recordings"}:
            raise RecordError(
                "events", "The model uses events. If there are none yet, give an empty list."
            )
        if not vocabulary.codes and "recordings" not in record:
            raise RecordError(
                "recordings", "The model uses only recordings, so this key is required."
            )
        return self.reader.read(
            record, events=vocabulary.has_events, recordings=bool(vocabulary.modalities)
        )

    def when(self, stay: Stay) -> tuple[int, str]:
        """The prediction time, and the status that the times give."""
        at, timed, start, now = (
            self.model.timing.predict_at,
            self.model.vocabulary.timed,
            stay.clock.start,
            stay.now,
        )
        if isinstance(at, timedelta):
            moment = start + at // MICROSECOND
            # A record cannot be complete up to a time that is still to come.
            if now == BLANK and start <= (present := stay.clock.present()) < moment:
                now = present
        elif at == "discharge":
            moment = stay.end
        elif at is None:
            if timed and now == BLANK:
                raise RecordError(
                    "at", "The model has no prediction time of its own, so this key is required."
                )
            moment = now if timed else BLANK
        else:
            moment = next(
                t for t in (now, stay.end, int(stay.time.max(initial=start))) if t != BLANK
            )
        times = np.array([start, stay.end, moment, now]).view("datetime64[us]")
        awaits_end = at == "discharge" and (timed or "end" in stay.texts)
        return moment, TIMELINESS[timeliness(*times, awaits_end=awaits_end)]

    def is_overlong(self, stay: Stay) -> bool:
        if not (scale := self.model.scales.get(ELAPSED)):
            return False
        return (self.when(stay)[0] - stay.clock.start) / HOUR > OVERLONG * scale[0][-1]

    def _examples(self, stay: Stay, moment: int, record: Record) -> Examples:
        model, lookback = self.model, self.model.timing.lookback
        elapsed = np.array([0 if moment == BLANK else moment - stay.clock.start])
        timeline = Timeline(
            np.zeros(1, int), elapsed, lookback // MICROSECOND if lookback is not None else None
        )
        recordings = stay.recorded(moment, model.timing)
        try:
            inputs = model.schema.converted(stay.known(moment, model.timing), ())
            examples = Examples(ONE_ROW, NO_INPUTS, recordings, timeline=timeline).with_arrays(
                inputs
            )
            guard_one(model, examples)
        except Doubt as doubt:
            codes = [event["code"] for event in record.get("events", [])]
            field = (
                f"events[{codes.index(doubt.name)}]"
                if doubt.name in codes
                else f"stay.{doubt.name}"
            )
            raise RecordError(field, f"{doubt.finding}. Check its unit.") from None
        except InputError as error:
            raise RecordError("record", str(error)) from None
        return examples

    def _unknown(self, examples: Examples) -> list[str]:
        codes = {cell.code for cell in examples.arrays.cells}.union(
            examples.recordings["modality"].to_list()
        )
        return sorted(code for code in codes - self._known if not code.startswith(STATIC_PREFIX))

    def _notes(
        self, stay: Stay, examples: Examples, keys: list[str], codes: list[str]
    ) -> Iterator[str]:
        """What `predict` would say of a whole file. One record has no other place for it."""
        absent = [name for name in self.reader.fields if name not in stay.texts]
        if absent := absent + ["start"] * (self.reader.needs_date and not stay.clock.dated):
            has = f" It has {quoted(keys)}, which the model does not use." if keys else ""
            yield f"The stay lacks {quoted(absent)}, so the model runs without.{has}"
        codes = [code for code in codes if not self.reader.cells.code(code).billed]
        if self.model.schema.unknown_share >= RARELY:
            codes = [code for code in codes if _alias(code) in self._aliases]
        if codes:
            yield f"The model does not know {quoted(codes)}, and leaves it out. Check the spelling."
        if self.is_overlong(stay):
            yield "The stay is far longer than any in training. Check `start` and `at`."
        if len(stay.time) and _are_static(examples.arrays):
            yield "None of the record's events lies in the model's window. Check their times."


def _are_static(inputs: EventArrays) -> bool:
    return bool(np.isnan(inputs.hours).all())


def _alias(code: str) -> str:
    """The same for `HR` and `heart_rate`."""
    entry = dictionary.entry(name := name_of(code))
    return entry.name if entry else header_key(name)


def answered(model: Model, columns: dict[str, Any] | None, *, explain: bool) -> dict[str, Any]:
    """The numbers of an answer, from the `outputs` for one row. With none, they are all None."""
    outcome, names = model.outcome, model.outcome.outputs
    if columns is None:
        return dict.fromkeys([*value_columns(outcome), *["contributions"] * explain])
    values = {name: float(columns.get(OUTPUT + name, columns["risk"])[0]) for name in names}
    found: dict[str, Any] = {"risk": values} if outcome.key else values
    if explain and outcome.key:
        found["contributions"] = {n: columns[f"contributions.{n}"][0].to_list() for n in names}
    elif explain:
        found["contributions"] = columns["contributions"][0].to_list()
    return found
