"""The OMOP Common Data Model, versions 5.3 and 5.4."""

from collections.abc import Iterator

import polars as pl

from crossward.errors import InputError, quoted
from crossward.sources.dictionary import named
from crossward.sources.formats.database import Database
from crossward.sources.records import Tables
from crossward.sources.settings import DataSettings

INPATIENT = ("9201", "262", "8717", "32037", "581379")
INTENSIVE_CARE = ("32037", "581379", "4148981", "40481392", "4305366", "763903", "4149943")
SEXES = {"8507": "M", "8532": "F"}
UNITS = {
    **{"8554": "%", "8541": "/min", "8483": "/min", "8876": "mmHg", "44777602": "kPa", "8555": "s"},
    **{"586323": "degC", "8653": "degC", "9289": "degF", "9529": "kg", "8739": "lb", "8582": "cm"},
    **{"8840": "mg/dL", "8713": "g/dL", "8636": "g/L", "8751": "mg/L", "8842": "ng/mL"},
    **{"8753": "mmol/L", "8749": "umol/L", "9557": "mEq/L", "8645": "U/L", "8923": "U/L"},
    **{"9444": "10^9/L", "8848": "10^3/uL", "8961": "10^3/uL", "8792": "10^3/uL"},
}
# Each table's prefix for codes, and the stems of its concept and time columns.
EVENTS = {
    "measurement": ("MEASUREMENT", "measurement", "measurement"),
    "observation": ("OBSERVATION", "observation", "observation"),
    "condition_occurrence": ("DIAGNOSIS", "condition", "condition_start"),
    "drug_exposure": ("DRUG", "drug", "drug_exposure_start"),
    "procedure_occurrence": ("PROCEDURE", "procedure", "procedure"),
    "device_exposure": ("DEVICE", "device", "device_exposure_start"),
    "condition_era": ("DIAGNOSIS", "condition", "condition_era_start"),
    "drug_era": ("DRUG", "drug", "drug_era_start"),
}
# Eras repeat the occurrences, so they are read only in their place.
ERAS = {"condition_era": "condition_occurrence", "drug_era": "drug_exposure"}
VALUES = "value_as_number value_as_concept_id value_as_string unit_concept_id unit_source_value"
MIDNIGHT = r"[ T]00:00(:00(\.0+)?)?$"


def read(data: DataSettings) -> Tables:
    database, in_icu = Database(data.path, "OMOP"), data.stay == "icu"
    visits = _visits(database, "visit_occurrence", "visit")
    details = (
        _visits(database, "visit_detail", "visit_detail")
        if in_icu or database.has("visit_detail")
        else None
    )
    stays = details if in_icu and details is not None else visits
    wanted = data.visits or (INTENSIVE_CARE if in_icu else INPATIENT)
    where = str(database.path("visit_detail" if in_icu else "visit_occurrence"))
    if not stays["visit_concept_id"].is_in(wanted).any():
        raise InputError(
            f"{where} has no visit with the concept {quoted(wanted)}. List the concepts that are "
            f"stays in data.visits. It has {quoted(stays['visit_concept_id'].unique().sort())}."
        )
    stays = stays.filter(pl.col("visit_concept_id").is_in(wanted))
    has_hours = bool(
        (stays["start"].str.contains(":") & ~stays["start"].str.contains(MIDNIGHT)).any()
    )
    discharges = visits.select("visit_occurrence_id", hospital_end="end")
    stays = _described(
        stays.join(discharges, on="visit_occurrence_id", how="left"), database, has_hours
    )

    def is_filled(name: str) -> bool:
        return database.has(name) and next(database.batches(name, "person_id"), None) is not None

    events: dict[str, Iterator[pl.DataFrame]] = {
        str(database.path(name)): _events(database, name, discharges, has_hours, in_icu)
        for name in EVENTS
        if database.has(name) and not is_filled(ERAS.get(name, ""))
    }
    if details is not None:
        arrivals = details.filter(pl.col("visit_concept_id").is_in(INTENSIVE_CARE))
        transfers = arrivals.select("subject_id", time="start", code=pl.lit("icu_transfer"))
        events[str(database.path("visit_detail"))] = iter([transfers.drop_nulls()])
    late = ("hospital_end", "discharged_to", "observation_end")
    return Tables(stays, where, events, outcome_columns=late, rows=database.rows)


def _time(table: pl.DataFrame, stem: str, has_hours: bool) -> pl.Expr:
    """The datetime, or else the date. Where stays have hours, a date means the end of that day."""
    time, date = pl.col(f"{stem}_datetime"), pl.col(f"{stem}_date")
    if table[f"{stem}_datetime"].str.contains(MIDNIGHT).all():  # the CDM's mark for "time unknown"
        time = pl.lit(None, pl.String)
    bare = date.str.replace(MIDNIGHT, "").str.replace(r"^(\d{4})(\d\d)(\d\d)$", "${1}-${2}-${3}")
    bare = (
        pl.when(bare.str.contains(":") | (not has_hours))
        .then(bare)
        .otherwise(bare + " 23:59:59.999999")
    )
    return pl.coalesce(time, bare)


def _visits(database: Database, name: str, stem: str) -> pl.DataFrame:
    own = f"{name}_id" if name == "visit_detail" else ""
    times = " ".join(f"{stem}_{end}_datetime" for end in ("start", "end"))
    renamed = (
        "admitted_from_concept_id admitting_source_concept_id "
        "discharged_to_concept_id discharge_to_concept_id"
    )
    table = database.table(
        name,
        f"person_id visit_occurrence_id {own} {stem}_concept_id {stem}_start_date",
        f"{stem}_end_date {times} care_site_id {renamed}",
        required=name == "visit_occurrence",
    )
    has_hours = not table[f"{stem}_start_datetime"].str.contains(MIDNIGHT).all()
    return table.select(
        "visit_occurrence_id",
        "care_site_id",
        subject_id="person_id",
        stay_id=f"{name}_id",
        visit_concept_id=f"{stem}_concept_id",
        start=_time(table, f"{stem}_start", False),
        end=_time(table, f"{stem}_end", has_hours),
        admitted_from=pl.coalesce(renamed.split()[:2]),
        discharged_to=pl.coalesce(renamed.split()[2:]),
    )


def _described(stays: pl.DataFrame, database: Database, has_hours: bool) -> pl.DataFrame:
    """With the person, the care site, any death, and when observation ends."""
    people = database.table(
        "person", "person_id", "gender_concept_id year_of_birth race_concept_id"
    )
    sites = database.table("care_site", "care_site_id", "care_site_name", required=False)
    periods = database.table(
        "observation_period", "person_id observation_period_end_date", required=False
    )
    periods = periods.group_by("person_id").agg(
        observation_end=pl.col("observation_period_end_date").max()
    )
    if database.has("death"):
        deaths = database.table("death", "person_id death_date", "death_datetime", required=False)
        deaths = deaths.group_by("person_id").agg(
            death_time=_time(deaths, "death", has_hours).min()
        )
        people = people.join(deaths, on="person_id", how="left")
    people = people.join(periods, on="person_id", how="left")
    stays = stays.join(people, left_on="subject_id", right_on="person_id", how="left")
    year = pl.col("start").str.extract(r"(\d{4})").cast(pl.Int32)
    return (
        stays.join(sites, on="care_site_id", how="left")
        .with_columns(
            site=pl.coalesce("care_site_name", pl.col("care_site_id").replace("0", None)),
            age=year - pl.col("year_of_birth").cast(pl.Int32, strict=False),
            sex=pl.col("gender_concept_id").replace_strict(SEXES, default=None),
            race="concept " + pl.col("race_concept_id").replace("0", None),
            admitted_from="concept " + pl.col("admitted_from").replace("0", None),
        )
        .drop("care_site_name", "year_of_birth", "gender_concept_id", "race_concept_id")
    )


def _events(
    database: Database, name: str, discharges: pl.DataFrame, has_hours: bool, in_icu: bool
) -> Iterator[pl.DataFrame]:
    prefix, stem, when = EVENTS[name]
    optional = f"{when}_datetime {stem}_source_value visit_occurrence_id {VALUES}"
    for batch in database.batches(name, f"person_id {stem}_concept_id {when}_date", optional):
        concept = pl.col(f"{stem}_concept_id").replace("0", None)
        answer = "concept " + pl.col("value_as_concept_id").replace("0", None)
        events = batch.select(
            "visit_occurrence_id",
            subject_id="person_id",
            time=_time(batch, when, has_hours),
            code=pl.coalesce(
                named(concept, "omop", prefix), f"{prefix}//" + pl.col(f"{stem}_source_value")
            ),
            value=pl.coalesce("value_as_number", answer, "value_as_string"),
            unit=pl.col("unit_concept_id").replace_strict(
                UNITS, default=pl.col("unit_source_value")
            ),
        )
        if prefix == "DIAGNOSIS":  # coded when the visit is over, though often stamped at its start
            events = events.join(
                discharges.with_columns(in_visit=True), on="visit_occurrence_id", how="left"
            )
            events = events.filter(
                pl.col("in_visit").is_null() | pl.col("hospital_end").is_not_null()
            )
            events = events.with_columns(result_time="hospital_end")
            events = events if in_icu else events.with_columns(stay_id="visit_occurrence_id")
        yield events.drop_nulls(["code", "time"])
