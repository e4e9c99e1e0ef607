"""The clinical resources of a FHIR export."""

import itertools
import re
from collections.abc import Iterator

import polars as pl

from crossward.data.dictionary import Dictionary
from crossward.data.formats.fhir_export import NOT_REAL, Export, Resource, dig
from crossward.data.ledger import LINE
from crossward.data.records import Batch

EFFECTIVE = "effectiveDateTime effectiveInstant effectivePeriod.end effectivePeriod.start"
MEDICATION = "medicationCodeableConcept"
# Each resource's prefix for codes, where its code is, and where its time may be, the best first.
EVENTS = {
    "Observation": ("OBSERVATION", "code", f"{EFFECTIVE} issued"),
    "Condition": ("DIAGNOSIS", "code", "recordedDate onsetDateTime onsetPeriod.start"),
    "Procedure": ("PROCEDURE", "code", "performedDateTime performedPeriod.start"),
    "MedicationRequest": ("DRUG", MEDICATION, "authoredOn"),
    "MedicationAdministration": ("GIVEN", MEDICATION, "effectiveDateTime effectivePeriod.start"),
}
SCHEMA = {
    **{LINE: pl.Int64, "kind": pl.String, "billed": pl.Boolean},
    **dict.fromkeys(
        ("subject_id", "stay_id", "time", "result_time", "code", "value", "unit"), pl.String
    ),
}
BILLING_SYSTEMS = re.compile(r"(?i)icd|drg|hcpcs|/cpt$")
BATCH_RESOURCES = 200_000


def read_events(export: Export, dictionary: Dictionary) -> Iterator[Batch]:
    numbered = enumerate(resource for _, resource in export.resources(tuple(EVENTS)))
    while True:
        rows, line = [], None
        for line, resource in itertools.islice(numbered, BATCH_RESOURCES):
            account = export.account(kind := resource["resourceType"])
            account.read += 1
            reason = _why_no_event(export, resource)
            events = [] if reason else list(_events(export, resource, dictionary))
            if not events:
                account.left_out[reason or "No code"] += 1
            rows += [(line, kind, *event) for event in events]
        if line is None:
            return
        table = pl.DataFrame(rows, SCHEMA, orient="row")
        for (kind,), batch in table.group_by("kind", maintain_order=True):
            yield export.account(kind), batch


def _why_no_event(export: Export, resource: Resource) -> str | None:
    statuses = (resource.get("status"), dig(resource, "verificationStatus", "coding", "code"))
    if any(status in NOT_REAL for status in statuses):
        return "Did not happen"
    if resource.get("doNotPerform"):
        return "An order not to give it"
    return None if export.subject_of(resource) else "Not about a patient"


def _events(export: Export, resource: Resource, dictionary: Dictionary) -> Iterator[tuple]:
    prefix, field, times = EVENTS[resource["resourceType"]]
    subject = export.subject_of(resource)
    encounter = resource.get("encounter") or resource.get("context")
    stay = export.references.id_of(encounter, "Encounter")
    written = next(filter(None, (dig(resource, *path.split(".")) for path in times.split())), None)
    time, issued = (export.time(text, subject) for text in (written, resource.get("issued")))
    parts = [
        (resource.get(field) or _medication(export, resource), resource),
        *((c.get("code"), c) for c in resource.get("component", [])),
    ]
    for concept, part in parts:
        codings = (concept or {}).get("coding", [])
        code, implied = _code(codings, dig(concept, "text"), prefix, dictionary)
        value, unit = _value(part)
        if code and (value is not None or "component" not in part):
            systems = [coding.get("system", "") for coding in codings]
            billed = bool(systems) and all(map(BILLING_SYSTEMS.search, systems))
            yield billed, subject, stay, time, issued, code, value, unit or implied


def _medication(export: Export, resource: Resource) -> Resource | None:
    """The code of the Medication that it contains or refers to, or else the reference's own words."""
    reference = resource.get("medicationReference")
    contained = {f"#{inner.get('id')}": inner for inner in resource.get("contained", [])}
    medication = contained.get(dig(reference, "reference"))
    medication = medication or export.referred(reference, "Medication")
    return medication.get("code") or {"text": dig(reference, "display")}


def _code(
    codings: list[Resource], text: str | None, prefix: str, dictionary: Dictionary
) -> tuple[str | None, str | None]:
    """With the unit that it implies, if any."""
    loinc = [
        coding.get("code", "") for coding in codings if coding.get("system") == "http://loinc.org"
    ]
    if known := next(filter(None, map(dictionary.codes("loinc").get, loinc)), None):
        return known
    code = next(iter(loinc), None) or dig(codings, "code") or text
    return f"{prefix}//{code}" if code else None, None


def _value(part: Resource) -> tuple[str | None, str | None]:
    if (quantity := part.get("valueQuantity")) and quantity.get("value") is not None:
        unit = quantity.get("code") or quantity.get("unit")
        return f"{quantity.get('comparator', '')}{quantity['value']}", unit
    answer = dig(part, "valueCodeableConcept", "coding", "code")
    plain = (part.get(name) for name in ("valueInteger", "valueBoolean", "valueString"))
    found = f"code {answer}" if answer else next((v for v in plain if v is not None), None)
    return None if found is None else str(found), None
