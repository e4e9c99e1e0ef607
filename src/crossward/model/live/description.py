"""A model's record as a JSON Schema, and an example of one."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from crossward.cohort.settings import Every
from crossward.data.schema import OPERAND, STATIC_PREFIX, Variable
from crossward.data.settings import EVERY
from crossward.model.live.shapes import RECORD, TIME, VALUE

if TYPE_CHECKING:
    from crossward.model.live.reader import RecordReader
    from crossward.model.model import Model

START, BORN = datetime(2024, 3, 14, 8), "1953-06-21"
EXAMPLE_EVENTS = 5
OWN = {
    "subject_id": "The patient, which the answer repeats.",
    "stay_id": "The stay, which the answer repeats.",
    "site": "Needed only if the study declared units by site, and a value states none.",
}


def record_schema(model: "Model", reader: "RecordReader") -> dict[str, Any]:
    """It admits all that gets an answer, so an impossible value is described but not forbidden."""
    schema = RECORD.json_schema()
    stay = {name: VALUE | {"description": said} for name, said in OWN.items()}
    stay |= dict.fromkeys(("start", "end"), TIME)
    for name in reader.fields:
        stay[name] = VALUE | {"description": _described(model, _code_of(model, name), reader)}
    schema["properties"]["stay"]["properties"] = stay
    codes = {code: _described(model, code, reader) for code in _event_codes(model)}
    schema["$defs"]["Event"]["properties"]["code"] |= {
        "description": "`x-codes` has those that the model knows. It leaves out any other.",
        "examples": list(codes)[:EXAMPLE_EVENTS],
        "x-codes": codes,
    }
    schema["properties"]["time_unit"]["default"] = model.inputs.time_unit
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema


def example_record(model: "Model", reader: "RecordReader") -> dict[str, Any]:
    """A made-up stay, with the training data's medians and commonest categories."""
    at, stay = model.timing.predict_at, dict[str, Any](start=START.isoformat())
    elapsed = at.every if isinstance(at, Every) else at
    now = START + (elapsed if isinstance(elapsed, timedelta) else timedelta(days=2))
    if at == "discharge" or "end" in set().union(*reader.sources.values()):
        stay["end"] = now.isoformat()
    times = model.inputs.times
    for name in reader.fields:
        stay[name] = BORN if name in times else _typical(model, code := _code_of(model, name))
        if (
            name not in times
            and (unit := _variable(model, code).unit) != _usual_unit(model, code, reader)
            and unit
        ):
            stay[f"{name}_unit"] = unit
    record: dict[str, Any] = {"stay": stay, "at": now.isoformat()}
    if model.vocabulary.has_events:
        record["events"] = [
            {
                "time": now.isoformat(),
                "code": code,
                "value": _typical(model, code),
                "unit": _variable(model, code).unit or None,
            }
            for code in list(_event_codes(model))[:EXAMPLE_EVENTS]
        ]
    return record | ({"recordings": []} if model.vocabulary.modalities else {})


def _event_codes(model: "Model") -> Iterator[str]:
    """The commonest first. One that the schema makes for another unit is not written in a record."""
    vocabulary = model.vocabulary
    ranked = sorted(
        zip(vocabulary.shares, vocabulary.variables, strict=True), key=lambda own: -own[0]
    )
    for code in dict.fromkeys(code for _, code in ranked):
        if (
            not code.startswith(STATIC_PREFIX)
            and code.rpartition(" [")[0] not in model.schema.units
        ):
            yield code


def _code_of(model: "Model", field: str) -> str:
    """The schema's name for it: as the column that an input is derived from, or else as an input."""
    as_operand = (code for code in model.schema.variables if code.endswith(OPERAND + field))
    renamed = (name for name, sql in model.inputs.derive.items() if sql.casefold() == field)
    return next(as_operand, STATIC_PREFIX + next(renamed, field))


def _variable(model: "Model", code: str) -> Variable:
    return model.schema.variables.get(code, Variable(kind="category"))


def _usual_unit(model: "Model", code: str, reader: "RecordReader") -> str:
    """Of a value that states none."""
    variable, field = _variable(model, code), code.rpartition(OPERAND)[2]
    declared = reader.cells.unit(STATIC_PREFIX + field if OPERAND in code else code, None, EVERY)
    return declared or variable.unstated or variable.unit


def _levels(model: "Model", code: str) -> dict[str, float]:
    known = {
        c.removeprefix(f"{code}="): s
        for c, s in model.vocabulary.share_of.items()
        if c.startswith(f"{code}=")
    }
    return _variable(model, code).levels or known


def _typical(model: "Model", code: str) -> Any:
    if code in model.scales and _variable(model, code).kind != "category":
        quantiles, scores = model.scales[code]
        middle = min(zip(map(abs, scores), quantiles, strict=True))[1]
        return int(middle) if middle.is_integer() else float(f"{middle:.3g}")
    return max(levels := _levels(model, code), key=levels.__getitem__, default=None)


def _described(model: "Model", code: str, reader: "RecordReader") -> str:
    variable = _variable(model, code)
    if variable.kind != "number":
        levels = (
            sorted(_levels(model, code))
            if variable.kind == "category" or variable.levels
            else ["0", "1"]
        )
        return f"One of: {', '.join(levels)}." if levels else "No value, or any text."
    unit, said = _usual_unit(model, code, reader), "A number"
    said += f", in {unit} unless it states a unit." if unit else "."
    if variable.possible:
        said += (
            f" Possible from {variable.possible[0]:g} to {variable.possible[1]:g} {variable.unit}."
        )
    return said
