"""A record, and the answer to it."""

from typing import Annotated, Any, Literal, Required

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, WithJsonSchema, with_config
from typing_extensions import TypedDict

from crossward.data.settings import TimeUnit
from crossward.errors import RecordError

MOST_EVENTS, MOST_RECORDINGS, MOST_KEYS, LONGEST_TEXT = 200_000, 100, 10_000, 1000
STRICT = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True)
VALUE: dict[str, Any] = {"type": ["number", "string", "boolean", "null"], "maxLength": LONGEST_TEXT}
TIME: dict[str, Any] = {
    "type": ["string", "number", "null"],
    "description": "An ISO 8601 time or date, or a number from the stay's start in `time_unit`.",
}
Text = Annotated[str, Field(max_length=LONGEST_TEXT)]
# These two are checked as they are read, since what they may be depends on the rest of the record.
Time = Annotated[Any, WithJsonSchema(TIME)]
Value = Annotated[Any, WithJsonSchema(VALUE)]


@with_config(STRICT)
class Event(TypedDict, total=False):
    """A measurement, an order or anything else that was recorded."""

    time: Required[Time]
    code: Required[Annotated[Text, Field(min_length=1)]]
    value: Value
    unit: Text | None
    result_time: Time
    subject_id: Text | None
    stay_id: Text | None


@with_config(STRICT)
class Recording(TypedDict, total=False):
    """A note with its `text`, or a file with its `path` and `kind`."""

    time: Time
    kind: Literal["signal", "image", "text"] | None
    modality: Text | None
    path: Annotated[str, Field(max_length=4096)] | None
    text: Annotated[str, Field(max_length=1_000_000)] | None
    channels: Text | None
    rate: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None
    subject_id: Text | None
    stay_id: Text | None


@with_config(STRICT)
class Record(TypedDict, total=False):
    """One stay, as it is known at one moment."""

    stay: Required[Annotated[dict[Text, Value], Field(max_length=MOST_KEYS)]]
    events: Annotated[list[Event], Field(max_length=MOST_EVENTS, fail_fast=True)]
    recordings: Annotated[list[Recording], Field(max_length=MOST_RECORDINGS)]
    at: Annotated[
        Any,
        WithJsonSchema(TIME | {"description": "The present: a time, or a duration such as 14h."}),
    ]
    time_unit: TimeUnit | None


Contributions = list[dict[str, str | float]]


class Answer(TypedDict, total=False):
    """Only a stay whose status is `scored` has a risk. With horizons or classes, each has its own."""

    subject_id: str
    stay_id: str
    status: Required[Literal["scored", "too_early", "ended", "invalid", "too_little_data"]]
    risk: float | dict[str, float] | None
    prediction: float | None
    low: float | None
    high: float | None
    prediction_time: Required[str | None]
    notes: Required[list[str]]
    unknown: Required[list[str]]
    contributions: Contributions | dict[str, Contributions] | None
    model_id: Required[str]


RECORD = TypeAdapter(Record)


def checked(given: object, shape: TypeAdapter[Any] = RECORD) -> Any:
    try:
        return shape.validate_python(given)
    except ValidationError as error:
        errors = error.errors(include_input=False)
        # A misspelt key is also a missing one, and says more.
        first = next((own for own in errors if own["type"] == "extra_forbidden"), errors[0])
        steps = [step for step in first["loc"] if not str(step).startswith("<")]
        field = "".join(f"[{s}]" if isinstance(s, int) else f".{s[:60]}" for s in steps)[1:]
        keys = {"events": Event, "recordings": Recording}.get(
            str(steps[0]) if steps[1:] else "", Record
        )
        causes = {
            "extra_forbidden": f"There is no such key. The keys here are {', '.join(keys.__annotations__)}",
            "missing": "This key is required",
            "string_pattern_mismatch": "It must be a date, or a time such as 2024-03-14T09:30:00+01:00",
        }
        cause = causes.get(first["type"], first["msg"].replace("Input should", "It should"))
        raise RecordError(field or "record", f"{cause}.") from None
