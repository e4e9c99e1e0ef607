"""The eICU Collaborative Research Database. Its times are minutes from each ICU admission."""

from collections.abc import Iterable, Iterator

import polars as pl

from crossward.data.dictionary import Dictionary
from crossward.data.formats.database import INCOMPLETE, Database, described_by
from crossward.data.ledger import LINE, Ledger
from crossward.data.records import Batch, Tables
from crossward.data.settings import DataSettings

UNIT_STAY = "patientunitstayid"
PATIENT = {
    "age": "age",
    "gender": "sex",
    "ethnicity": "ethnicity",
    "admissionheight": "height",
    "admissionweight": "weight",
    "hospitaladmitsource": "admission_source",
    "unittype": "unit",
    "apacheadmissiondx": "admission_diagnosis",
    "hospitaldischargeyear": "discharge_year",
    "hospitaldischargelocation": "discharge_location",
    "unitdischargestatus": "unit_discharge_status",
}
# Of a hospital stay, these are known only once the patient reaches the ICU.
AT_THE_UNIT = ("height", "weight", "unit", "admission_diagnosis")
LATE = ("discharge_year", "discharge_location", "unit_discharge_status", "hospital_end", "order")
VITALS = {
    "vitalperiodic": (
        "temperature sao2 heartrate respiration cvp etco2 systemicsystolic "
        "systemicdiastolic systemicmean icp"
    ),
    "vitalaperiodic": "noninvasivesystolic noninvasivediastolic noninvasivemean paop cardiacoutput svr",
}
# Each table's prefix, and its columns for the time, when it was entered, the code, value and unit.
EVENTS = {
    "lab": (
        "LAB",
        "labresultoffset",
        "labresultrevisedoffset",
        "labname",
        "labresult",
        "labmeasurenamesystem",
    ),
    "nursecharting": (
        "CHART",
        "nursingchartoffset",
        "nursingchartentryoffset",
        "nursingchartcelltypevalname",
        "nursingchartvalue",
        "",
    ),
    "respiratorycharting": (
        "RESPIRATORY",
        "respchartoffset",
        "respchartentryoffset",
        "respchartvaluelabel",
        "respchartvalue",
        "",
    ),
    "intakeoutput": (
        "FLUID",
        "intakeoutputoffset",
        "intakeoutputentryoffset",
        "celllabel",
        "cellvaluenumeric",
        "",
    ),
    "infusiondrug": ("INFUSION", "infusionoffset", "", "drugname", "", ""),
    "medication": ("DRUG", "drugorderoffset", "", "drugname", "", ""),
    "treatment": ("TREATMENT", "treatmentoffset", "", "treatmentstring", "", ""),
    "diagnosis": ("PROBLEM", "diagnosisoffset", "", "diagnosisstring", "", ""),
}
MEASURED = ("LAB", "CHART", "RESPIRATORY")


def minutes(column: str) -> pl.Expr:
    return pl.col(column).cast(pl.Float64)


def read(data: DataSettings, ledger: Ledger, dictionary: Dictionary) -> Tables:
    database = Database(data, "eICU", ledger)
    in_hospital = data.stay == "hospital"
    needed = f"{UNIT_STAY} uniquepid hospitalid unitdischargeoffset"
    optional = f"hospitaldischargeoffset hospitaldischargestatus {' '.join(PATIENT)}"
    admission = "patienthealthsystemstayid hospitaladmitoffset"
    if in_hospital:
        account, patients = database.table("patient", f"{needed} {admission}", optional)
    else:
        account, patients = database.table("patient", needed, f"{optional} {admission}")
    hospitals = database.table(
        "hospital", "hospitalid", "region teachingstatus numbedscategory", required=False
    )
    # The minute, on the stay's own clock, at which the patient reached the unit.
    arrival = -minutes("hospitaladmitoffset") if in_hospital else pl.lit(0.0)
    patients = patients.with_columns(
        stay_id="patienthealthsystemstayid" if in_hospital else UNIT_STAY, arrival=arrival
    )

    # Any other status stays as it is written, to be refused as a label.
    status = pl.col("hospitaldischargestatus").str.to_lowercase()
    died = status.replace({"expired": "1", "alive": "0"})
    left = minutes("hospitaldischargeoffset") + pl.col("arrival")
    stays = (
        described_by(account.use(patients), hospitals, "hospitalid", ledger)
        .with_columns(
            pl.col("teachingstatus").replace({"true": "t", "false": "f"})
        )  # as in its files
        # There are no dates, so a patient's stays are ordered as well as they can be.
        .sort(
            "hospitaldischargeyear",
            pl.col("age").cast(pl.Float64, strict=False),
            "patienthealthsystemstayid",
            -minutes("hospitaladmitoffset"),
            UNIT_STAY,
        )
        .select(
            "stay_id",
            *hospitals[1].columns[1:],
            **{ours: theirs for theirs, ours in PATIENT.items()},
            subject_id="uniquepid",
            site="hospitalid",
            end=left if in_hospital else minutes("unitdischargeoffset"),
            hospital_end=left,
            died=died,
            death_time=pl.when(died == "1").then(left),
            order=pl.int_range(pl.len()),
        )
        .unique("stay_id", keep="first", maintain_order=True)
    )
    units = patients.select(UNIT_STAY, "stay_id", "arrival")
    events: list[Iterable[Batch]] = [
        _on_the_stays_clock(reader(database, name, dictionary), units)
        for names, reader in ((VITALS, _vitals), (EVENTS, _events))
        for name in names
        if database.has(name)
    ]
    if in_hospital:
        arrivals = units.select("stay_id", time="arrival", code=pl.lit("icu_transfer"))
        events.append(database.as_events("patient", arrivals))
    implies = {"time_unit": "minutes", "order_by": "order", "stay": "icu"}
    return Tables(stays, account.name, events, implies, LATE + AT_THE_UNIT if in_hospital else LATE)


def _on_the_stays_clock(batches: Iterator[Batch], units: pl.DataFrame) -> Iterator[Batch]:
    for account, batch in batches:
        events = batch.join(units, on=UNIT_STAY, how="left", maintain_order="left")
        events = events.with_columns(pl.col("time") + pl.col("arrival").fill_null(0))
        reasons = {"Belongs to no stay": pl.col("stay_id").is_null()} | INCOMPLETE
        yield account, account.drop(events, reasons)


def _vitals(database: Database, name: str, dictionary: Dictionary) -> Iterator[Batch]:
    for account, batch in database.batches(name, f"{UNIT_STAY} observationoffset", VITALS[name]):
        blank = pl.all_horizontal(pl.col(VITALS[name].split()).is_null())
        batch = account.drop(batch, {"No value": blank}).with_row_index(LINE)
        long = batch.unpivot(index=[LINE, UNIT_STAY, "observationoffset"]).drop_nulls("value")
        code = dictionary.named(pl.col("variable"), "eicu", "VITAL")
        time = minutes("observationoffset")
        yield account, long.select(LINE, UNIT_STAY, "value", time=time, code=code)


def _events(database: Database, name: str, dictionary: Dictionary) -> Iterator[Batch]:
    prefix, time, entered, code, value, unit = EVENTS[name]
    label = "nursingchartcelltypevallabel"  # says what a bare "Value" is of
    written = pl.when(pl.col(code) == "Value").then(label).otherwise(code)
    if prefix in ("DRUG", "INFUSION"):
        written = written.str.to_lowercase().fill_null("hicl " + pl.col("drughiclseqno"))
    # Potassium that is given is no serum level. The dictionary's first edition took it for one.
    measures = prefix in MEASURED or dictionary.edition == 1
    known = pl.when(written.str.starts_with("Bodyweight") | measures).then(written)
    # What the code's own column settles, for a database to choose rows by.
    own = pl.when(pl.col(code) != "Value").then(code)
    by_name = (
        dictionary.name(own, "eicu").fill_null(f"{prefix}//" + own) if prefix in MEASURED else None
    )
    optional = f"{entered} {value} {unit} {label} drughiclseqno drugordercancelled"
    for account, batch in database.batches(name, f"{UNIT_STAY} {time} {code}", optional, by_name):
        events = batch.select(
            UNIT_STAY,
            time=pl.max_horizontal(minutes(column) for column in (time, entered) if column),
            code=dictionary.name(known, "eicu").fill_null(f"{prefix}//" + written),
            value=pl.col(value) if value else pl.lit(None, pl.String),
            unit=pl.col(unit) if unit else dictionary.unit(known, "eicu"),
            cancelled=pl.col("drugordercancelled").str.to_lowercase() == "yes",
        )
        yield account, events
