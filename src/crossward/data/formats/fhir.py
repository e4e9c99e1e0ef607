"""FHIR R4: a bulk export in NDJSON, or bundles. Stays are Encounters."""

import re
from typing import Any

import polars as pl

from crossward.data.dictionary import Dictionary
from crossward.data.formats.fhir_events import read_events
from crossward.data.formats.fhir_export import NOT_REAL, Export, Resource, dig
from crossward.data.ledger import Ledger
from crossward.data.records import Tables
from crossward.data.settings import DataSettings
from crossward.errors import InputError, quoted

INPATIENT = ("IMP", "ACUTE", "NONAC")
UNDER_WAY = ("arrived", "triaged", "in-progress", "onleave")
SEXES = {"male": "M", "female": "F", "other": "other"}
# Discharge dispositions: HL7's own, and the numbers of the NUBC, which HL7's table 0112 shares.
ALIVE = r"home|alt-home|other-hcf|hosp|long|aadvice|psy|rehab|snf|0?[1-9]|21|43|5[01]|[6-9]\d"
EXPIRED, STILL_PATIENT = r"exp|20|4[012]|371828006|419099009", "30"
NUMBERED_SYSTEMS = r"(?i)nubc|0112|ub-?04|discharge.?(status|disposition)|snomed|^$"
SAYS_DEAD = r"(?i)^(patient )?(expired|died|deceased|dead|death)\b"


def read(data: DataSettings, ledger: Ledger, dictionary: Dictionary) -> Tables:
    if data.stay == "icu":
        raise InputError(
            "data.stay: FHIR has no standard mark for an ICU stay. List its encounter class in data.visits."
        )
    export = Export(data, ledger)
    stays = _stays(export, data.visits or INPATIENT)
    late = ("discharge_disposition", "death_undated", "left_alive")
    events = read_events(export, dictionary)
    return Tables(stays, f"{data.path} (Encounter)", [events], outcome_columns=late)


def _stays(export: Export, classes: tuple[str, ...]) -> pl.DataFrame:
    encounters = export.known["Encounter"]
    reasons = {key: _why_no_stay(encounter, classes) for key, encounter in encounters.items()}
    wanted = {key for key, reason in reasons.items() if reason is None}
    for key in wanted:
        if export.references.id_of(encounters[key].get("partOf"), "Encounter") in wanted:
            reasons[key] = "Part of another stay"
    rows = [_stay(export, key, encounters[key]) for key in encounters if reasons[key] is None]
    if not rows:
        found = sorted({str(dig(encounter, "class", "code")) for encounter in encounters.values()})
        raise InputError(
            f"{export.path} has no Encounter of class {quoted(classes)} with a period. List the "
            f"classes that are stays in data.visits. It has {quoted(found) or 'no Encounter at all'}."
        )
    stays = export.account("Encounter").use(pl.DataFrame(rows, dict.fromkeys(rows[0], pl.String)))
    export.account("Encounter").left_out.update(filter(None, reasons.values()))
    referred = {"Patient": set(stays["subject_id"]), "Organization": set(stays["provider"])}
    for kind, ids in (referred | {"Medication": set(export.known["Medication"])}).items():
        for key in export.known[kind]:
            if key in ids:
                export.account(kind).used += 1
            else:
                export.account(kind).left_out["Belongs to no stay"] += 1
    # Only a subject's last stay can have ended in a death whose date is not known.
    last = pl.col("start") == pl.col("start").max().over("subject_id")
    provider = pl.col("provider")  # only some references to it may give its name
    site = pl.coalesce(
        pl.when(provider.is_not_null()).then(pl.min("site").over(provider)), "site", provider
    )
    undated = (pl.col("death_undated") == "True") & last
    return stays.with_columns(site=site, death_undated=undated).drop("provider")


def _why_no_stay(encounter: Resource, classes: tuple[str, ...]) -> str | None:
    start, end = (dig(encounter, "period", side) for side in ("start", "end"))
    if (kind := dig(encounter, "class", "code")) not in classes:
        return f"Class {kind} is not in data.visits"
    if encounter.get("status") in NOT_REAL:
        return "Did not happen"
    if not start or any(time and len(time) < len("2024-03-01") for time in (start, end)):
        return "Its period is not known to the day"
    return None


def _stay(export: Export, key: str, encounter: Resource) -> dict[str, Any]:
    subject = export.subject_of(encounter)
    patient = export.known["Patient"].get(str(subject), {})
    provider = export.references.id_of(encounter.get("serviceProvider"), "Organization")
    disposition = dig(encounter, "hospitalization", "dischargeDisposition") or {}
    fate = _fate(disposition)
    is_open = fate == "open" or encounter.get("status") in UNDER_WAY
    start = export.time(dig(encounter, "period", "start"), subject, earliest=True)
    end = None if is_open else export.time(dig(encounter, "period", "end"), subject)

    deceased = patient.get("deceasedDateTime") or ""
    death_time = export.time(deceased or None, subject)
    undated = bool(patient.get("deceasedBoolean")) or not patient
    if 0 < len(deceased) < len("2024-03-01"):  # a month or a year, which may hold the stay's end
        undated = str(start)[: len(deceased)] <= deceased <= (end or "9999")[: len(deceased)]
        death_time = None if undated else death_time
    if fate == "died" and end:
        death_time = min(death_time or end, end, key=lambda time: time[:10])
    born, begun = patient.get("birthDate"), str(start)
    return {
        "subject_id": subject,
        "stay_id": key,
        "provider": provider,
        "site": dig(export.known["Organization"].get(str(provider)), "name")
        or dig(encounter, "serviceProvider", "display"),
        "start": start,
        "end": end,
        "death_time": death_time,
        "death_undated": str(fate != "alive" and (undated or (fate == "died" and not end))),
        "left_alive": str(fate == "alive"),
        "age": born and str(int(begun[:4]) - int(born[:4]) - (begun[4:10] < born[4:10])),
        "sex": SEXES.get(patient.get("gender", "")),
        "encounter_class": dig(encounter, "class", "code"),
        "priority": dig(encounter, "priority", "coding", "code"),
        "admission_source": dig(encounter, "hospitalization", "admitSource", "coding", "code"),
        "discharge_disposition": dig(disposition, "coding", "code"),
    }


def _fate(disposition: Resource) -> str | None:
    """died, alive or open, from any of the codings. A hospital's own numbers say nothing."""
    codings = disposition.get("coding", [])
    codes = [
        str(coding.get("code"))
        for coding in codings
        if not str(coding.get("code")).isdigit()
        or re.search(NUMBERED_SYSTEMS, coding.get("system", ""))
    ]
    words = [disposition.get("text"), *(coding.get("display") for coding in codings), *codes]
    says_dead = any(re.search(SAYS_DEAD, word or "") for word in words)
    if says_dead or any(re.fullmatch(EXPIRED, code) for code in codes):
        return "died"
    if STILL_PATIENT in codes:
        return "open"
    return "alive" if any(re.fullmatch(ALIVE, code) for code in codes) else None
