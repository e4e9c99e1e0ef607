"""The OMOP Common Data Model, versions 5.3 and 5.4: visits, people and deaths."""

from collections.abc import Iterable
from datetime import timedelta

import polars as pl

from crossward.data.dictionary import Dictionary
from crossward.data.formats.database import INCOMPLETE, START_YEAR, Database, described_by
from crossward.data.formats.omop_events import EVENTS, concept_id, read_events, time_of
from crossward.data.ledger import Account, Ledger
from crossward.data.parsing.ids import require_own_column
from crossward.data.parsing.times import Clock, follows_on
from crossward.data.records import Batch, Tables
from crossward.data.settings import DataSettings
from crossward.errors import InputError, quoted
from crossward.settings import MIN_CELL_COUNT

INPATIENT = ("9201", "262", "8717", "32037", "581379")
INTENSIVE_CARE = ("32037", "581379", "4148981", "40481392", "4305366", "763903", "4149943")
STILL_PATIENT, PATIENT_DIED = "32220", "4216643"
# Home, against advice, a hospice, and other hospitals and nursing facilities.
LEFT_ALIVE = "8536 581476 40482021 8546 8863 8971 38004277 38004279 38004285".split()
SEXES = {"8507": "M", "8532": "F"}
# As versions 5.4 and 5.3 name them.
ADMITTED_FROM = ("admitted_from_concept_id", "admitting_source_concept_id")
DISCHARGED_TO = ("discharged_to_concept_id", "discharge_to_concept_id")
BED_MOVE = timedelta(hours=1)
# Eras repeat the occurrences, so they are read only in their place.
ERAS = {"condition_era": "condition_occurrence", "drug_era": "drug_exposure"}
LATE = ("hospital_end", "discharged_to", "left_alive", "observation_end")
# The specification has a time of day that is not known written as midnight.
IMPLIES = {"midnight": "unknown"}


def read(data: DataSettings, ledger: Ledger, dictionary: Dictionary) -> Tables:
    database, in_icu = Database(data, "OMOP", ledger), data.stay == "icu"
    visits = _visits(database, "visit_occurrence", "visit")
    details = _visits(database, "visit_detail", "visit_detail")
    where = str(database.path("visit_detail" if in_icu else "visit_occurrence"))
    wanted = data.visits or (INTENSIVE_CARE if in_icu else INPATIENT)
    account, stays = details if in_icu else visits
    stays = account.use(_of_concepts(stays, wanted, account, ledger))
    discharges = visits[1].select("visit_occurrence_id", hospital_end="end")
    if in_icu:
        clock = Clock(data.model_copy(update={"midnight": data.midnight or IMPLIES["midnight"]}))
        stays = _without_bed_moves(stays, clock, where)
        stays = described_by(stays, (visits[0], discharges), "visit_occurrence_id", ledger)
    else:
        stays = stays.with_columns(hospital_end="end")
    stays = _described(stays, database, discharges["visit_occurrence_id"])

    table, concept = (
        ("visit_detail", "visit_detail_concept_id")
        if in_icu
        else ("visit_occurrence", "visit_concept_id")
    )
    database.stays_are_in(table, "person_id", (concept, wanted))
    events: list[Iterable[Batch]] = [
        read_events(database, name, dictionary, discharges, in_icu=in_icu)
        for name in EVENTS
        if database.has(name) and not database.has_rows(ERAS.get(name, ""))
    ]
    if database.has("visit_detail"):
        arrivals = details[1].select(
            "subject_id", "visit_concept_id", time="start", code=pl.lit("icu_transfer")
        )
        elsewhere = ~pl.col("visit_concept_id").is_in(INTENSIVE_CARE).fill_null(False)
        account = details[0]
        if in_icu:  # the table gave the stays, so its rows are counted a second time
            account = ledger.account(account.name)
            account.take(arrivals)
        reasons = {"Not in intensive care": elsewhere} | INCOMPLETE
        events.append([(account, account.drop(arrivals, reasons))])
    return Tables(stays, where, events, IMPLIES, LATE)


def _visits(database: Database, name: str, stem: str) -> Batch:
    own = f"{name}_id" if name == "visit_detail" else ""
    times = f"{stem}_start_datetime {stem}_end_datetime"
    renamed = " ".join([*ADMITTED_FROM, *DISCHARGED_TO])
    account, table = database.table(
        name,
        f"person_id visit_occurrence_id {own} {stem}_concept_id {stem}_start_date",
        f"{stem}_end_date {times} {stem}_type_concept_id care_site_id {renamed}",
        required=name == "visit_occurrence",
    )
    discharged_to = pl.coalesce(DISCHARGED_TO)
    # The end is required, so a visit that goes on has the date of the extract, and this mark.
    kind = pl.col(f"{stem}_type_concept_id")
    is_open = kind.eq_missing(STILL_PATIENT) | discharged_to.eq_missing(STILL_PATIENT)
    return account, table.select(
        "visit_occurrence_id",
        "care_site_id",
        subject_id="person_id",
        stay_id=f"{name}_id",
        visit_concept_id=f"{stem}_concept_id",
        start=time_of(f"{stem}_start"),
        end=pl.when(~is_open).then(time_of(f"{stem}_end")),
        admitted_from=pl.coalesce(ADMITTED_FROM),
        discharged_to=discharged_to,
        overnight=pl.col(f"{stem}_start_date") != pl.col(f"{stem}_end_date"),
    )


def _of_concepts(
    visits: pl.DataFrame, wanted: tuple[str, ...], account: Account, ledger: Ledger
) -> pl.DataFrame:
    concept = pl.col("visit_concept_id").fill_null("0")
    found = visits.group_by(concept).agg(pl.sum("overnight")).sort("overnight", concept)
    if not found["visit_concept_id"].is_in(wanted).any():
        raise InputError(
            f"{account.name} has no visit with the concept {quoted(wanted)}. List the concepts that "
            f"are stays in data.visits. It has {quoted(found['visit_concept_id'].sort())}."
        )
    others = found.filter(~concept.is_in(wanted)).reverse().rows()
    if wanted == INPATIENT:
        ledger.notes += [
            f"{nights:,} visits of concept {name} last overnight, but are not taken as stays. If "
            "they are admissions, list the concept in data.visits."
            for name, nights in others
            if nights >= MIN_CELL_COUNT
        ]
    reasons = {f"Concept {name} is not in data.visits": concept == name for name, _ in others}
    return account.drop(visits, reasons).drop("overnight")


def _without_bed_moves(details: pl.DataFrame, clock: Clock, where: str) -> pl.DataFrame:
    """A move to another bed starts a new visit detail. Those that follow on are one stay."""
    begins, ends = pl.col("begins"), pl.col("ends").fill_null(pl.datetime(9999, 1, 1))
    details = details.with_columns(
        begins=clock.read(details["start"], f"{where}, the start,", role="start"),
        ends=clock.read(details["end"], f"{where}, the end,"),
    ).sort("subject_id", "visit_occurrence_id", "begins", "stay_id")
    before = ends.cum_max().shift().over("subject_id", "visit_occurrence_id")
    last = ("end", "discharged_to")
    return (
        details.with_columns(
            spell=(~follows_on(begins, before, BED_MOVE)).fill_null(True).cum_sum()
        )
        .group_by("spell", maintain_order=True)
        .agg(pl.exclude(last).first(), pl.col(last).sort_by(ends, begins).last())
        .drop("spell", "begins", "ends")
    )


def _described(stays: pl.DataFrame, database: Database, visit_ids: pl.Series) -> pl.DataFrame:
    """With the person, the care site, any death, and when observation ends."""
    ledger = database.ledger
    people = database.table(
        "person", "person_id", "gender_concept_id year_of_birth race_concept_id"
    )
    sites = database.table("care_site", "care_site_id", "care_site_name", required=False)
    periods = database.table(
        "observation_period", "person_id observation_period_end_date", required=False
    )
    last = pl.col("observation_period_end_date").max().over("person_id")
    lookups = [people, (periods[0], periods[1].select("person_id", observation_end=last))]
    if database.has("death"):
        account, deaths = database.table(
            "death", "person_id death_date", "death_datetime", required=False
        )
        known = people[1]["person_id"]
        strays = deaths.filter(~pl.col("person_id").is_in(known.implode()))["person_id"]
        require_own_column(strays, known, visit_ids, account.name, ledger)
        # A death with no date keeps a placeholder, so that it is not taken for no death.
        first = time_of("death").min().over("person_id").fill_null("1900-01-01")
        lookups.append((account, deaths.select("person_id", death_time=first)))
    for lookup in lookups:
        stays = described_by(stays, lookup, "subject_id", ledger, "person_id")
    if (in_visit := stays["discharged_to"] == PATIENT_DIED).any():
        recorded = stays.get_column("death_time", default=None)
        stays = stays.with_columns(death_time=pl.coalesce(recorded, pl.when(in_visit).then("end")))
    return (
        described_by(stays, sites, "care_site_id", ledger)
        .with_columns(
            site=pl.coalesce("care_site_name", pl.col("care_site_id").replace("0", None)),
            age=START_YEAR - pl.col("year_of_birth").cast(pl.Int32, strict=False),
            sex=pl.col("gender_concept_id").replace_strict(SEXES, default=None),
            left_alive=pl.col("discharged_to").is_in(LEFT_ALIVE),
            race="concept " + concept_id("race_concept_id"),
            admitted_from="concept " + concept_id("admitted_from"),
        )
        .drop("care_site_name", "year_of_birth", "gender_concept_id", "race_concept_id")
    )
