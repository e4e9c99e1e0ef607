"""From a FHIR R4 Bundle to a record, and from its answer to a RiskAssessment."""

import re
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import polars as pl

from crossward.cohort.cut import KNOWN_AT_END, at_stay_end
from crossward.cohort.timeline import HOUR
from crossward.data.dictionary import Dictionary
from crossward.data.formats.fhir_events import EVENTS
from crossward.data.formats.fhir_export import BundleData
from crossward.data.read import read_records
from crossward.data.records import Records
from crossward.data.settings import EVERY
from crossward.errors import InputError, RecordError
from crossward.model.live.scorer import Scorer
from crossward.model.live.shapes import LONGEST_TEXT, Answer, checked
from crossward.model.model import Model
from crossward.serve.bundle import BUNDLE

UNUSABLE = {"Not about a patient", "No code", "Belongs to no stay"}
MODEL_SYSTEM = "urn:crossward:model"
STATUSES = {"scored": "final", "too_early": "registered"}  # any other is cancelled


def as_record(
    given: Any, scorer: Scorer, codes: Path | None, encounter: str | None
) -> tuple[dict[str, Any], list[str]]:
    """Of that `encounter`, or else the latest, with notes. Cells stay as text, for the model to read."""
    bundle, inputs = checked(given, BUNDLE), scorer.model.inputs
    if any(link.get("relation") == "next" for link in _links(bundle)):
        raise RecordError(
            "link", "The bundle is one page of several. Send all the pages' entries in one."
        )
    data = BundleData(
        bundle=bundle,
        codes=codes or {},
        categorical=(EVERY,),
        billing_codes=inputs.billing_codes,
        midnight=inputs.midnight or "exact",
    )
    try:
        records = read_records(data, dictionary=Dictionary(inputs.dictionary_edition))
    except InputError as error:
        said = re.split(r"(?<=\.) (?=[A-Z])", str(error))
        # A client has no study file.
        raise RecordError(
            "entry", " ".join(said[:1] + [s for s in said[1:] if not re.search(r"data\.|`", s)])
        ) from None
    for account in records.ledger.accounts.values():
        kind, lost = account.name.rpartition("(")[2][:-1], account.left_out
        if (
            kind in EVENTS
            and (count := lost["Belongs to no stay"])
            and records.stays["subject"].n_unique() == 1
        ):
            raise RecordError(
                "entry",
                f"{count:,} of its {kind} resources have another `subject` than its Encounter.",
            )
    stays = records.stays.filter(stay_id=encounter) if encounter else records.stays
    if stays["subject"].n_unique() != 1:
        cause = (
            "has no such inpatient Encounter"
            if stays.is_empty()
            else "has several patients, so name one's Encounter"
        )
        raise RecordError("encounter", f"The bundle {cause}.")
    stay = stays.sort("order").row(-1, named=True)
    cells = records.columns.table.row(stay["stay"], named=True)
    death = records.columns.stamps("death_time", "data")["time"][stay["stay"]]
    end = min(filter(None, (stay["end"], death)), default=None)
    own = {
        name: cell for name, cell in (cells | {"age_unit": "years"}).items() if name in scorer.keys
    }
    own["end"] = end and (end - stay["start"]) / timedelta(hours=1)
    return {"stay": own, "events": _events(records, stay), "time_unit": "hours"}, list(
        _notes(records, stay)
    )


def _notes(records: Records, stay: dict[str, Any]) -> Iterator[str]:
    """What `check` would show of an export."""
    for account in records.ledger.accounts.values():
        for reason in account.left_out.keys() & UNUSABLE:
            yield f"{account.name} has {account.left_out[reason]:,} that are left out: {reason.lower()}."
    if (
        records.events is not None
        and not stay["end"]
        and (
            untimed := records.events.filter(subject=stay["subject"], billed=False)[
                "time"
            ].null_count()
        )
    ):
        yield f"{untimed:,} events have no time, so they count only once the stay has ended."


def _links(bundle: Any) -> Iterator[dict[str, str]]:
    yield from bundle.get("link", ())
    for entry in bundle.get("entry", ()):
        yield from _links(entry.get("resource", {}))


def _events(records: Records, stay: dict[str, Any]) -> list[dict[str, Any]]:
    if records.events is None:
        return []
    own = records.events.filter(subject=stay["subject"])
    known = at_stay_end(records.stays, records.discharges, own, KNOWN_AT_END)
    hours = (pl.col("time") - stay["start"]).dt.total_microseconds() / HOUR
    return known.select(
        "code", "unit", time=hours, value=pl.col("category").str.slice(0, LONGEST_TEXT)
    ).to_dicts()


def risk_assessment(answer: Answer, model: Model) -> dict[str, Any]:
    status, risk = answer["status"], answer.get("risk")
    outcome = model.about.get("outcome_name", model.about["outcome"])
    notes = [f"There is no risk, and the status is {status}."] * (risk is None) + answer["notes"]
    found = {
        "resourceType": "RiskAssessment",
        "status": STATUSES.get(status, "cancelled"),
        "method": {
            "coding": [{"system": MODEL_SYSTEM, "code": model.id}],
            "text": f"crossward model {model.id}",
        },
        "subject": {"reference": f"Patient/{answer['subject_id']}"},
        "encounter": answer.get("stay_id") and {"reference": f"Encounter/{answer['stay_id']}"},
        "occurrenceDateTime": (time := answer["prediction_time"])
        and (time if time.endswith("Z") else time[:10]),
        "prediction": [
            {
                "outcome": {"text": name},
                "probabilityDecimal": 100 * own,  # FHIR's is a percentage
                "rationale": f"{100 * own:.3g}%, which is a risk of {own:.3g}.",
            }
            for name, own in _by_outcome(risk, outcome, model).items()
        ],
        "note": [{"text": note} for note in notes],
    }
    return {name: own for name, own in found.items() if own}  # FHIR allows nothing empty


def _by_outcome(risk: Any, outcome: str, model: Model) -> dict[str, float]:
    if not isinstance(risk, dict):
        return {} if risk is None else {outcome: risk}
    what = outcome.removesuffix(f" within {', '.join(risk)}")
    joint = " within " if model.outcome.key == "horizon" else ": "
    return {what + joint + name: own for name, own in risk.items()}


def operation_outcome(field: str, cause: str) -> dict[str, Any]:
    issue = {"severity": "error", "code": "invalid", "diagnostics": f"{field}: {cause}"}
    return {"resourceType": "OperationOutcome", "issue": [issue]}
