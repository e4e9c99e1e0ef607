"""The Medical Event Data Standard, versions 0.3.3 and 0.4."""

import itertools
import json
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import polars as pl

from crossward.data.codes import is_coded
from crossward.data.dictionary import Dictionary
from crossward.data.ledger import Account, Ledger
from crossward.data.parsing.cells import BOUND, as_text
from crossward.data.parsing.files import read_batches
from crossward.data.parsing.times import END_OF_DAY
from crossward.data.records import Batch, Tables
from crossward.data.settings import DataSettings
from crossward.errors import InputError
from crossward.outputs import is_clutter

STATIC_NAME = (
    pl.col("code").str.splitn("//", 2).struct[0].str.to_lowercase().replace("gender", "sex")
)
BIRTH, DEATH = "MEDS_BIRTH", "MEDS_DEATH"
STAY_CODES = {
    "hospital": ("HOSPITAL_ADMISSION*", "HOSPITAL_DISCHARGE*"),
    "icu": ("ICU_ADMISSION*", "ICU_DISCHARGE*"),
}
STAY_IDS = {"hospital": ("stay_id", "hadm_id"), "icu": ("icustay_id", "stay_id")}
CORE = ("subject_id", "time", "code", "numeric_value", "text_value")
TAKEN = (*CORE[1:], "unit")  # a stay's column of such a name is stored as stay_NAME
ABOUT, DERIVED = "metadata/dataset.json", "crossward_derived"
T = TypeVar("T", list[str], dict[str, str])
# MEDS has no dates. The MIMIC-IV conversion stamps these at 00:00, where its source has only a date.
DATED = (f"{DEATH}*", "Blood Pressure*", "BMI (kg/m2)", "Height (Inches)", "Weight (Lbs)")


def read(data: DataSettings, ledger: Ledger, dictionary: Dictionary) -> Tables:
    """MEDS has no stays, so they are made from its admission and discharge events."""
    kind = data.stay or "hospital"
    opens, closes = data.stay_codes or STAY_CODES[kind]
    structural = [opens, closes, f"{BIRTH}*", f"{DEATH}*"]
    marks, firsts = [], []
    for batch in _batches(data):
        is_mark = is_coded(batch, [*structural, *STAY_CODES["hospital"]]) | pl.col("time").is_null()
        marks.append(batch.filter(is_mark))
        firsts.append(_earliest(batch.filter(~is_mark)))
    found = pl.concat(marks, how="diagonal_relaxed")

    def coded(pattern: str) -> pl.DataFrame:
        return found.filter(is_coded(found, [pattern])).drop_nulls("time")

    sites = _site_columns(data.path, found.columns)
    discharges = coded(STAY_CODES["hospital"][1])
    if (admissions := coded(opens)).height:
        ids = [name for name in STAY_IDS[kind] if name in found.columns]
        stays = _paired(admissions, coded(closes), ids)
    elif data.stay or data.stay_codes:
        raise InputError(
            f"{data.path} has no event coded {opens!r}. Name the admission "
            "and discharge codes in data.stay_codes."
        )
    else:  # each subject's whole record is one stay
        first = _earliest(pl.concat(firsts, how="diagonal_relaxed"))
        stays = first.select("subject_id", *sites, start="time")
    stays = stays.with_columns(
        pl.col(f"stay_{name}").alias(name) for name in TAKEN if f"stay_{name}" in stays.columns
    )
    if sites:
        stays = stays.with_columns(site=pl.concat_str(sites, separator=" / "))
    if kind == "icu" and discharges.height:
        left = discharges.select("subject_id", hospital_end="time").sort("hospital_end")
        stays = stays.sort("start").join_asof(
            left,
            left_on="start",
            right_on="hospital_end",
            by="subject_id",
            strategy="forward",
            check_sortedness=False,
        )

    people = _static_columns(found.filter(pl.col("time").is_null()))
    static = people.columns
    died = discharges.filter(pl.col("code").str.contains("(?i)//(died|expired)$"))
    marked = {"born": coded(f"{BIRTH}*"), "death_time": pl.concat([coded(f"{DEATH}*"), died])}
    for name, times in marked.items():
        if times.height:
            first = times.group_by("subject_id").agg(pl.min("time").alias(name))
            people = people.join(first, on="subject_id", how="full", coalesce=True)
    new = [name for name in people.columns if name not in stays.columns]
    stays = stays.join(people.select("subject_id", *new), on="subject_id", how="left")
    if "born" in new and "age" not in stays.columns:
        years = (pl.col("start") - pl.col("born")).dt.total_days() / 365.25
        stays = stays.with_columns(age=years.floor())

    account = ledger.account(data.path / "data")
    events = _events(data, structural, static, account, dictionary)
    late = ("hospital_end",)
    return Tables(stays.drop("born", strict=False), account.name, [events], outcome_columns=late)


def _earliest(events: pl.DataFrame) -> pl.DataFrame:
    at_start = events.filter(pl.col("time") == pl.min("time").over("subject_id"))
    return at_start.unique("subject_id", keep="first")


def _batches(data: DataSettings) -> Iterator[pl.DataFrame]:
    folder = data.path
    if not (shards := sorted(p for p in (folder / "data").rglob("*.parquet") if not is_clutter(p))):
        raise InputError(
            f"{folder} has no Parquet files under data/. Point data.path at a MEDS data set."
        )
    for shard in shards:
        for batch in read_batches(shard, may_be_empty=True):
            if absent := [name for name in CORE[:3] if name not in batch.columns]:
                raise InputError(
                    f"{shard} has no column {absent[0]!r}, which MEDS 0.3.3 "
                    "and 0.4 require. Convert it again."
                )
            time, dated = pl.col("time"), is_coded(batch, DATED)
            if data.midnight is None and batch["time"].dtype == pl.Datetime:
                is_day = dated & (time == time.dt.truncate("1d"))
                batch = batch.with_columns(pl.when(is_day).then(time + END_OF_DAY).otherwise(time))
            yield batch.with_columns(
                pl.lit(None, pl.String).alias(n) for n in CORE[3:] if n not in batch.columns
            )


def _stated(folder: Path, key: str, kind: type[T]) -> T:
    if not (path := folder / ABOUT).exists():
        return kind()
    try:
        return kind(json.loads(path.read_bytes()).get(key) or ())
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a JSON object ({error}). Mend it.") from None


def already_derived(folder: Path) -> dict[str, str]:
    """The columns that `convert` stored as it had computed them, with their expressions."""
    return _stated(folder, DERIVED, dict)


def _site_columns(folder: Path, columns: list[str]) -> list[str]:
    named = _stated(folder, "site_id_columns", list)
    if absent := [name for name in named if name not in columns]:
        raise InputError(
            f"{folder / ABOUT} names the site column {absent[0]!r}, which the data lack. Mend it."
        )
    return named


def _paired(admissions: pl.DataFrame, discharges: pl.DataFrame, ids: list[str]) -> pl.DataFrame:
    """By a stay's id if there is one, and otherwise by time."""
    extra = [name for name in admissions.columns if name not in CORE and admissions[name].count()]
    stays = admissions.select("subject_id", *extra, start="time", admission_code="code")
    discharges = discharges.with_columns(end="time")
    if key := next((name for name in ids if not admissions[name].has_nulls()), None):
        ends = discharges.group_by("subject_id", key).agg(pl.max("end"))
        return stays.join(ends, on=["subject_id", key], how="left").with_columns(stay_id=key)
    stays = stays.drop(ids, strict=False).sort("subject_id", "start")
    discharges = discharges.select("subject_id", "end").sort("subject_id", "end")
    left = dict(discharges.group_by("subject_id").agg(pl.col("end").to_physical()).rows())
    starts = stays.group_by("subject_id", maintain_order=True).agg(pl.col("start").to_physical())
    paired = (_ends_of(own, left.get(subject, [])) for subject, own in starts.rows())
    end = pl.Series(itertools.chain.from_iterable(paired), dtype=pl.Int64)
    return stays.with_columns(end=end.cast(stays["start"].dtype))


def _ends_of(starts: list[int], discharges: list[int]) -> list[int | None]:
    """One subject's discharges, each given to one stay. Both lists are in order.

    A discharge at the moment of an admission closes the stay before, or else that very stay. If some
    are missing, it closes the latest stay, so that a stay with none does not take the next one's.
    """
    ends: list[int | None] = [None] * len(starts)
    waiting, admitted = deque[int](), 0
    for time in discharges:
        while admitted < len(starts) and (
            starts[admitted] < time or (starts[admitted] == time and not waiting)
        ):
            waiting.append(admitted)
            admitted += 1
        if waiting:
            ends[waiting.popleft() if len(discharges) >= len(starts) else waiting.pop()] = time
    return ends


def _static_columns(static: pl.DataFrame) -> pl.DataFrame:
    """`GENDER//F` gives the column gender. A code that a subject has several of is left out."""
    parts = pl.col("code").str.splitn("//", 2).struct
    cells = static.select(
        "subject_id",
        name=STATIC_NAME,
        value=pl.coalesce(as_text(static["numeric_value"]), "text_value", parts[1], pl.lit("yes")),
    ).unique()
    single = cells.filter(
        pl.struct("subject_id", "name").is_unique().all().over("name"),
        pl.col("name") != "subject_id",
    )
    return single.pivot("name", index="subject_id", values="value", sort_columns=True)


def _events(
    data: DataSettings,
    structural: list[str],
    static: list[str],
    account: Account,
    dictionary: Dictionary,
) -> Iterator[Batch]:
    """`static` names the stays' columns that were made from events with no time."""
    for batch in map(account.take, _batches(data)):
        untimed = pl.col("time").is_null()
        several = untimed & ~STATIC_NAME.is_in(static)
        batch = account.drop(batch, {"Has no time, and a subject has several": several})
        of_stays = untimed | is_coded(batch, structural)
        account.use(batch.filter(of_stays))
        batch = batch.filter(~of_stays.fill_null(False))
        # The codes that the MIMIC-IV conversion writes, and those of LOINC.
        mimic = pl.col("code").str.extract_groups(r"^LAB//(\d+)//(.*)$").struct
        loinc = pl.col("code").str.extract(r"^LOINC//?([\d-]+)$")
        in_mimic = dictionary.name(mimic[0], "mimic")
        bound = pl.col("text_value").str.contains(BOUND + r"[\d.]+$")
        unit = pl.col("unit") if "unit" in batch.columns else pl.lit(None, pl.String)
        number = pl.coalesce(as_text(batch["numeric_value"]), "text_value")
        mimic_unit = pl.when(in_mimic.is_not_null()).then(mimic[1])
        events = batch.select(
            "subject_id",
            "time",
            pl.selectors.by_name("stay_id", require_all=False),
            code=pl.coalesce(in_mimic, dictionary.name(loinc, "loinc"), "code"),
            value=pl.when(bound).then("text_value").otherwise(number),
            unit=pl.coalesce(unit, mimic_unit, dictionary.unit(loinc, "loinc")),
        )
        yield account, events
