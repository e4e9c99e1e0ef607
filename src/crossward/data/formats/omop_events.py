"""The clinical tables of the OMOP Common Data Model."""

from collections.abc import Iterator

import polars as pl

from crossward.data.dictionary import Dictionary, omop_units
from crossward.data.formats.database import INCOMPLETE, Database
from crossward.data.records import Batch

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
VALUES = "value_as_number value_as_concept_id value_as_string unit_concept_id unit_source_value"
# The type concepts of claims, and of the record's billing and discharge parts.
BILLING_TYPES = [
    str(concept)
    for first, last in (
        (32810, 32812),
        (32821, 32821),
        (32823, 32824),
        (32844, 32846),
        (32852, 32855),
        (32859, 32861),
        (32871, 32873),
        (38000248, 38000265),  # inpatient claims, before the types were made one list
    )
    for concept in range(first, last + 1)
]
DISCHARGE_DRG = "3040464"


def concept_id(column: str) -> pl.Expr:
    """Concept 0 means that there is none."""
    return pl.col(column).replace("0", None)


def time_of(stem: str) -> pl.Expr:
    """The datetime, or else the date, which some exports write as 20240301 or with 00:00."""
    date = pl.col(f"{stem}_date").str.replace(r"[ T]00:00(:00(\.0+)?)?$", "")
    date = date.str.replace(r"^(\d{4})(\d\d)(\d\d)$", "${1}-${2}-${3}")
    written = pl.col(f"{stem}_datetime")
    return (
        pl.when(written.str.starts_with("1900-01-01")).then(date).otherwise(written.fill_null(date))
    )


def read_events(
    database: Database, name: str, dictionary: Dictionary, discharges: pl.DataFrame, *, in_icu: bool
) -> Iterator[Batch]:
    prefix, stem, when = EVENTS[name]
    concept, source = concept_id(f"{stem}_concept_id"), pl.col(f"{stem}_source_value")
    answer, unit = "concept " + concept_id("value_as_concept_id"), concept_id("unit_concept_id")
    billed = pl.any_horizontal(
        pl.lit(prefix == "DIAGNOSIS"),
        pl.col(f"{stem}_type_concept_id").is_in(BILLING_TYPES),
        concept == DISCHARGE_DRG,
        source.str.contains(r"(?i)(^|[^a-z])(ms|apr)?drg([^a-z]|$)"),
    ).fill_null(False)
    named = dictionary.named(concept, "omop", prefix)
    optional = f"{when}_datetime {stem}_source_value {stem}_type_concept_id visit_occurrence_id"
    needed = f"person_id {stem}_concept_id {when}_date"
    for account, batch in database.batches(name, needed, f"{optional} {VALUES}", named):
        events = batch.select(
            "visit_occurrence_id",
            subject_id="person_id",
            stay_id=pl.when(billed & (not in_icu)).then("visit_occurrence_id"),
            time=time_of(when),
            code=pl.coalesce(named, f"{prefix}//" + source),
            value=pl.coalesce("value_as_number", answer, "value_as_string"),
            # A unit that we cannot name is still a unit, and must not pass for the usual one.
            unit=pl.coalesce(
                unit.replace_strict(omop_units(), default=None),
                "unit_source_value",
                "concept " + unit,
                dictionary.unit(concept, "omop"),
            ),
            billed=billed,
        )
        if prefix == "DIAGNOSIS":  # coded when the visit is over, even one that is not a stay
            ends = discharges.select(
                "visit_occurrence_id", result_time="hospital_end", in_visit=True
            )
            events = events.join(ends.unique("visit_occurrence_id"), "visit_occurrence_id", "left")
            is_open = pl.col("in_visit") & pl.col("result_time").is_null()
            events = account.drop(events, {"Its visit is not over": is_open})
        yield account, account.drop(events, INCOMPLETE)
