"""MIMIC-IV, versions 2 and 3: the hosp and icu modules."""

from collections.abc import Iterator

import polars as pl

from crossward.data.dictionary import Dictionary
from crossward.data.formats.database import INCOMPLETE, START_YEAR, Database, described_by
from crossward.data.ledger import Ledger
from crossward.data.records import Batch, Tables
from crossward.data.settings import DataSettings

ADMISSION = "admission_type admission_location insurance language marital_status race"
LATE = ("discharge_location", "dod", "hospital_end")
RESULT = pl.coalesce("valuenum", pl.col("value").replace("___", None))  # ___ is redacted text
ITEM = pl.col("itemid")
RATE = {"value": pl.col("rate"), "unit": pl.col("rateuom")}
CHARTED = {
    "time": pl.col("charttime"),
    "result_time": pl.col("storetime"),
    "unit": pl.col("valueuom"),
}
STARTED = {"time": pl.col("starttime"), "result_time": pl.col("storetime")}
# Each table's events. It must have the columns of the code and the time, and may lack the others.
EVENTS = {
    "labevents": CHARTED | {"code": "LAB//" + ITEM, "value": RESULT},
    "chartevents": CHARTED | {"code": "CHART//" + ITEM, "value": RESULT},
    "outputevents": CHARTED | {"code": "OUTPUT//" + ITEM, "value": pl.col("value")},
    # An infusion's amount is known only when it ends, so only its rate is read.
    "inputevents": STARTED | RATE | {"code": "INPUT//" + ITEM},
    "procedureevents": STARTED | {"code": "PROCEDURE//" + ITEM},
    "prescriptions": {
        "time": pl.col("starttime"),
        "code": "DRUG//" + pl.col("drug").str.to_lowercase(),
    },
    "transfers": {"time": pl.col("intime"), "code": "TRANSFER//" + pl.col("careunit")},
    "icustays": {"time": pl.col("intime"), "code": pl.lit("icu_transfer")},
}
BILLING = {"diagnoses_icd": "DIAGNOSIS//ICD", "procedures_icd": "ICD_PROCEDURE//"}


def read(data: DataSettings, ledger: Ledger, dictionary: Dictionary) -> Tables:
    database = Database(data, "MIMIC-IV", ledger)
    account, admissions = database.table(
        "admissions",
        "subject_id hadm_id admittime dischtime",
        f"deathtime hospital_expire_flag discharge_location {ADMISSION}",
    )
    admissions = admissions.rename(
        {"dischtime": "hospital_end", "deathtime": "death_time", "hospital_expire_flag": "died"}
    )
    if in_icu := data.stay == "icu":
        own, units = database.table("icustays", "stay_id hadm_id intime outtime", "first_careunit")
        unknown = ~pl.col("hadm_id").is_in(admissions["hadm_id"].implode()).fill_null(False)
        units = own.use(own.drop(units, {"Its admission is absent": unknown}))
        stays = units.rename({"intime": "start", "outtime": "end", "first_careunit": "unit"})
        stays = described_by(stays, (account, admissions.drop("admittime")), "hadm_id", ledger)
    else:
        stays = account.use(admissions).rename({"admittime": "start"})
        stays = stays.with_columns(stay_id="hadm_id", end="hospital_end")
    patients = database.table(
        "patients",
        "subject_id",
        "gender anchor_age anchor_year anchor_year_group dod",
        required=False,
    )
    years = START_YEAR - pl.col("anchor_year").cast(pl.Int32, strict=False)
    stays = described_by(stays, patients, "subject_id", ledger).with_columns(
        age=pl.col("anchor_age").cast(pl.Int32, strict=False) + years, sex="gender"
    )
    stays = stays.drop("gender", "anchor_age", "anchor_year")
    if not stays["died"].count():
        stays = stays.drop("died")
    database.stays_are_in("icustays" if in_icu else "admissions", "subject_id")
    events = [_events(database, name, dictionary) for name in EVENTS if database.has(name)]
    events += [_billing(database, n, admissions, in_icu) for n in BILLING if database.has(n)]
    where = str(database.path("icustays" if in_icu else "admissions"))
    return Tables(stays, where, events, {"dates_shifted": True}, LATE)


def _events(database: Database, name: str, dictionary: Dictionary) -> Iterator[Batch]:
    columns = EVENTS[name]
    read = {ours: " ".join(expression.meta.root_names()) for ours, expression in columns.items()}
    needed = f"subject_id {read.pop('code')} {read.pop('time')}"
    if name in ("labevents", "chartevents"):
        columns = columns | {"code": pl.coalesce(dictionary.name(ITEM, "mimic"), columns["code"])}
    for account, batch in database.batches(name, needed, " ".join(read.values()), columns["code"]):
        events = batch.select("subject_id", **columns)
        yield account, account.drop(events, INCOMPLETE)


def _billing(
    database: Database, name: str, admissions: pl.DataFrame, in_icu: bool
) -> Iterator[Batch]:
    """Coded after the patient has left the hospital, not the unit."""
    code = pl.format(f"{BILLING[name]}{{}}//{{}}", pl.col("icd_version").fill_null(""), "icd_code")
    for account, batch in database.batches(name, "hadm_id icd_code", "icd_version"):
        events = batch.join(admissions, on="hadm_id", how="left").select(
            "subject_id", stay_id="hadm_id", time="hospital_end", code=code
        )
        reasons = {"Belongs to no stay": pl.col("subject_id").is_null()} | INCOMPLETE
        yield account, account.drop(events.drop("stay_id") if in_icu else events, reasons)
