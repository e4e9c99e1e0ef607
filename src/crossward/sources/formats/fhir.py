"""FHIR R4: a bulk export in NDJSON, or bundles."""

import calendar
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from crossward.errors import InputError, quoted
from crossward.sources import dictionary
from crossward.sources.formats.fhir_files import References, Resource, dig, fhir_files, resources
from crossward.sources.records import Tables
from crossward.sources.settings import DataSettings

INPATIENT = ("IMP", "ACUTE", "NONAC")
NOT_REAL = ("entered-in-error", "cancelled", "planned", "not-done", "draft", "refuted")
SEXES = {"male": "M", "female": "F", "other": "other"}
# Each resource's prefix for codes, where its code is, and where its time may be.
EVENTS = {
    "Observation": (
        "OBSERVATION",
        "code",
        (
            "effectiveDateTime",
            "effectiveInstant",
            "effectivePeriod.end",
            "effectivePeriod.start",
            "issued",
        ),
    ),
    "Condition": ("DIAGNOSIS", "code", ("recordedDate", "onsetDateTime", "onsetPeriod.start")),
    "Procedure": ("PROCEDURE", "code", ("performedDateTime", "performedPeriod.start")),
    "MedicationRequest": ("DRUG", "medicationCodeableConcept", ("authoredOn",)),
    "MedicationAdministration": (
        "GIVEN",
        "medicationCodeableConcept",
        ("effectiveDateTime", "effectivePeriod.start"),
    ),
}
EVENT_COLUMNS = ("subject_id", "stay_id", "time", "result_time", "code", "value", "unit")
BATCH_ROWS = 200_000


def read(data: DataSettings) -> Tables:
    if data.stay == "icu":
        raise InputError(
            "data.stay: FHIR has no standard mark for an ICU stay. List its encounter class in data.visits."
        )
    export = _Export(data.path)
    stays = export.stays(data.visits or INPATIENT)
    late = ("discharge_disposition", "death_undated")
    return Tables(
        stays,
        f"{data.path} (Encounter)",
        {str(data.path): export.events()},
        outcome_columns=late,
        rows=export.rows,
    )


class _Export:
    def __init__(self, path: Path) -> None:
        self.path, self.files = path, fhir_files(path)
        self.rows, self.references = Counter[str](), References()
        self.known: dict[str, dict[str, Resource]] = {
            k: {} for k in ("Patient", "Encounter", "Organization", "Medication")
        }
        kept = (
            "gender birthDate deceasedDateTime deceasedBoolean status class period subject "
            "serviceProvider partOf hospitalization priority name code"
        )
        for _, resource in resources(self.files, tuple(self.known)):
            kind = resource["resourceType"]
            self.rows[f"{path} ({kind})"] += 1
            self.known[kind][self.references.add(resource)] = {
                n: resource[n] for n in kept.split() if n in resource
            }
        # A time has its UTC offset, but a bare date has none, so it takes the encounters' commonest.
        starts = (
            dig(encounter, "period", "start") or ""
            for encounter in self.known["Encounter"].values()
        )
        offsets = Counter(
            m[0]
            for start in starts
            if "T" in start and (m := re.search(r"(Z|[-+]\d\d:\d\d)$", start))
        )
        self.offset = offsets.most_common(1)[0][0] if offsets else ""

    def time(self, text: str | None, *, earliest: bool = False) -> str | None:
        """A date, a month or a year stands for its last moment."""
        if not text or not re.fullmatch(r"\d{4}(-(0[1-9]|1[0-2])(-\d\d)?)?", text):
            return text
        if earliest:
            return f"{(text + '-01-01')[:10]}T00:00:00{self.offset}"
        text = text if len(text) > 4 else f"{text}-12"
        text = (
            text
            if len(text) > 7
            else f"{text}-{calendar.monthrange(int(text[:4]), int(text[5:]))[1]}"
        )
        return f"{text}T23:59:59.999999{self.offset}"

    def stays(self, classes: tuple[str, ...]) -> pl.DataFrame:
        encounters = self.known["Encounter"]
        wanted = {
            key: encounter
            for key, encounter in encounters.items()
            if dig(encounter, "class", "code") in classes
            and encounter.get("status") not in NOT_REAL
            and dig(encounter, "period", "start")
        }
        rows = [
            self._stay(key, encounter)
            for key, encounter in wanted.items()
            if self.references.id_of(encounter.get("partOf"), "Encounter") not in wanted
        ]
        if not rows:
            found = sorted(
                {str(dig(encounter, "class", "code")) for encounter in encounters.values()}
            )
            raise InputError(
                f"{self.path} has no Encounter of class {quoted(classes)}. List the classes that are "
                f"stays in data.visits. It has {quoted(found) or 'no Encounter at all'}."
            )
        stays = pl.DataFrame(rows, dict.fromkeys(rows[0], pl.String))
        # Of someone known only to be dead, the last stay may have ended in death.
        last = pl.col("start") == pl.col("start").max().over("subject_id")
        undated = (
            (pl.col("death_undated") == "True") & last & pl.col("discharge_disposition").is_null()
        )
        return stays.with_columns(death_undated=undated)

    def _stay(self, key: str, encounter: Resource) -> dict[str, Any]:
        subject = self.references.id_of(encounter.get("subject"), "Patient")
        patient = self.known["Patient"].get(str(subject), {})
        provider = self.references.id_of(encounter.get("serviceProvider"), "Organization")
        start, end = (
            self.time(dig(encounter, "period", "start"), earliest=True),
            self.time(dig(encounter, "period", "end")),
        )
        born, begun = patient.get("birthDate"), str(start)
        disposition = dig(encounter, "hospitalization", "dischargeDisposition", "coding", "code")
        return {
            "subject_id": subject,
            "stay_id": key,
            "site": dig(self.known["Organization"].get(str(provider)), "name")
            or dig(encounter, "serviceProvider", "display")
            or provider,
            "start": start,
            "end": end,
            "death_time": self.time(patient.get("deceasedDateTime"))
            or (end if disposition == "exp" else None),
            "death_undated": str(
                bool(patient.get("deceasedBoolean")) or subject not in self.known["Patient"]
            ),
            "age": born and str(int(begun[:4]) - int(born[:4]) - (begun[4:10] < born[4:10])),
            "sex": SEXES.get(patient.get("gender", "")),
            "encounter_class": dig(encounter, "class", "code"),
            "priority": dig(encounter, "priority", "coding", "code"),
            "admission_source": dig(encounter, "hospitalization", "admitSource", "coding", "code"),
            "discharge_disposition": disposition,
        }

    def events(self) -> Iterator[pl.DataFrame]:
        rows = (
            row
            for _, resource in resources(self.files, tuple(EVENTS))
            for row in self._events(resource)
        )
        while batch := list(itertools.islice(rows, BATCH_ROWS)):
            yield pl.DataFrame(batch, dict.fromkeys(EVENT_COLUMNS, pl.String), orient="row")

    def _events(self, resource: Resource) -> Iterator[tuple[str | None, ...]]:
        prefix, field, times = EVENTS[resource["resourceType"]]
        self.rows[f"{self.path} ({resource['resourceType']})"] += 1
        subject = self.references.id_of(resource.get("subject"), "Patient")
        statuses = (resource.get("status"), dig(resource, "verificationStatus", "coding", "code"))
        if not subject or any(status in NOT_REAL for status in statuses):
            return
        stay = self.references.id_of(
            resource.get("encounter") or resource.get("context"), "Encounter"
        )
        time = self.time(
            next(filter(None, (dig(resource, *path.split(".")) for path in times)), None)
        )
        medication = self.known["Medication"].get(
            str(self.references.id_of(resource.get("medicationReference"), "Medication")), {}
        )
        parts = [
            (resource.get(field) or medication.get("code"), resource),
            *((c.get("code"), c) for c in resource.get("component", [])),
        ]
        for concept, part in parts:
            value, unit = _value(part)
            if (code := _code(concept, prefix)) and (value is not None or "component" not in part):
                yield subject, stay, time, resource.get("issued"), code, value, unit


def _code(concept: Resource | None, prefix: str) -> str | None:
    codings = (concept or {}).get("coding", [])
    loinc = [coding.get("code") for coding in codings if coding.get("system") == "http://loinc.org"]
    if name := next(filter(None, map(dictionary.names("loinc").get, loinc)), None):
        return name
    code = next(iter(loinc), None) or dig(codings, "code") or dig(concept, "text")
    return f"{prefix}//{code}" if code else None


def _value(part: Resource) -> tuple[str | None, str | None]:
    if (quantity := part.get("valueQuantity")) and quantity.get("value") is not None:
        return f"{quantity.get('comparator', '')}{quantity['value']}", quantity.get(
            "code"
        ) or quantity.get("unit")
    answer = dig(part, "valueCodeableConcept", "coding", "code")
    plain = (part.get(name) for name in ("valueInteger", "valueBoolean", "valueString"))
    found = f"code {answer}" if answer else next((v for v in plain if v is not None), None)
    return None if found is None else str(found), None
