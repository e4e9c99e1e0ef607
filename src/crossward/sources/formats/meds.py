"""The Medical Event Data Standard, versions 0.3.3 and 0.4."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from crossward.errors import InputError
from crossward.sources import dictionary
from crossward.sources.cells import BOUND, as_text
from crossward.sources.codes import matching
from crossward.sources.files import read_batches
from crossward.sources.records import Tables
from crossward.sources.settings import DataSettings

BIRTH, DEATH = "MEDS_BIRTH", "MEDS_DEATH"
STAY_CODES = {
    "hospital": ("HOSPITAL_ADMISSION*", "HOSPITAL_DISCHARGE*"),
    "icu": ("ICU_ADMISSION*", "ICU_DISCHARGE*"),
}
STAY_IDS = {"hospital": ("stay_id", "hadm_id"), "icu": ("icustay_id", "stay_id")}
CORE = ("subject_id", "time", "code", "numeric_value", "text_value")


def read(data: DataSettings) -> Tables:
    """MEDS has no stays, so they are made from its admission and discharge events."""
    kind = data.stay or "hospital"
    opens, closes = data.stay_codes or STAY_CODES[kind]
    marks, firsts = [], []
    for batch in _batches(data.path):
        codes = matching(
            batch["code"], [opens, closes, *STAY_CODES["hospital"], f"{BIRTH}*", f"{DEATH}*"]
        )
        is_mark = pl.col("code").is_in(codes) | pl.col("time").is_null()
        marks.append(batch.filter(is_mark))
        firsts.append(_earliest(batch.filter(~is_mark)))
    found = pl.concat(marks, how="diagonal_relaxed")

    def coded(pattern: str) -> pl.DataFrame:
        return found.filter(pl.col("code").is_in(matching(found["code"], [pattern]))).drop_nulls(
            "time"
        )

    sites = _site_columns(data.path, found.columns)
    if coded(opens).height:
        stays = _paired(
            coded(opens), coded(closes), [c for c in STAY_IDS[kind] if c in found.columns]
        )
    elif data.stay or data.stay_codes:
        raise InputError(
            f"{data.path} has no event coded {opens!r}. Name the admission "
            "and discharge codes in data.stay_codes."
        )
    else:  # each subject's whole record is one stay
        first = _earliest(pl.concat(firsts, how="diagonal_relaxed"))
        stays = first.select("subject_id", *sites, start="time")
    if sites:
        stays = stays.with_columns(site=pl.concat_str(sites, separator=" / "))
    if kind == "icu" and (left := coded(STAY_CODES["hospital"][1])).height:
        left = left.select("subject_id", hospital_end="time").sort("hospital_end")
        stays = stays.sort("start").join_asof(
            left,
            left_on="start",
            right_on="hospital_end",
            by="subject_id",
            strategy="forward",
            check_sortedness=False,
        )

    people = _static_columns(found.filter(pl.col("time").is_null()))
    for name, code in (("born", BIRTH), ("death_time", DEATH)):
        if (times := coded(f"{code}*")).height:
            people = people.join(
                times.group_by("subject_id").agg(pl.min("time").alias(name)),
                on="subject_id",
                how="full",
                coalesce=True,
            )
    new = [name for name in people.columns if name not in stays.columns]
    stays = stays.join(people.select("subject_id", *new), on="subject_id", how="left")
    if "born" in new and "age" not in stays.columns:
        stays = stays.with_columns(
            age=((pl.col("start") - pl.col("born")).dt.total_days() / 365.25).floor()
        )

    rows = Counter[str]()
    where = str(data.path / "data")
    events = _events(data.path, [opens, closes, f"{BIRTH}*", f"{DEATH}*"], rows, where)
    return Tables(
        stays.drop("born", strict=False),
        where,
        {where: events},
        outcome_columns=("hospital_end",),
        rows=rows,
    )


def _earliest(events: pl.DataFrame) -> pl.DataFrame:
    at_start = events.filter(pl.col("time") == pl.min("time").over("subject_id"))
    return at_start.unique("subject_id", keep="first")


def _batches(folder: Path) -> Iterator[pl.DataFrame]:
    if not (shards := sorted((folder / "data").rglob("*.parquet"))):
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
            yield batch.with_columns(
                pl.lit(None, pl.String).alias(n) for n in CORE[3:] if n not in batch.columns
            )


def _site_columns(folder: Path, columns: list[str]) -> list[str]:
    if not (path := folder / "metadata" / "dataset.json").exists():
        return []
    try:
        named = list(json.loads(path.read_bytes()).get("site_id_columns") or [])
    except (ValueError, AttributeError) as error:
        raise InputError(f"{path} is not a JSON object ({error}). Mend it.") from None
    if absent := [name for name in named if name not in columns]:
        raise InputError(
            f"{path} names the site column {absent[0]!r}, which the data lack. Mend it."
        )
    return named


def _paired(admissions: pl.DataFrame, discharges: pl.DataFrame, ids: list[str]) -> pl.DataFrame:
    """By a stay's id if there is one. Otherwise a stay ends at the next discharge."""
    extra = [name for name in admissions.columns if name not in CORE and admissions[name].count()]
    stays = admissions.select("subject_id", *extra, start="time", admission_code="code")
    discharges = discharges.with_columns(end="time")
    if key := next((name for name in ids if not admissions[name].has_nulls()), None):
        ends = discharges.group_by("subject_id", key).agg(pl.max("end"))
        return stays.join(ends, on=["subject_id", key], how="left").with_columns(stay_id=key)
    return (
        stays.drop(ids, strict=False)
        .sort("start")
        .join_asof(
            discharges.select("subject_id", "end").sort("end"),
            left_on="start",
            right_on="end",
            by="subject_id",
            strategy="forward",
            allow_exact_matches=False,
            check_sortedness=False,
        )
    )


def _static_columns(static: pl.DataFrame) -> pl.DataFrame:
    """`GENDER//F` gives the column gender. A code that a subject has several of is left out."""
    parts = pl.col("code").str.splitn("//", 2).struct
    cells = static.select(
        "subject_id",
        name=parts[0].str.to_lowercase().replace("gender", "sex"),
        value=pl.coalesce(as_text(static["numeric_value"]), "text_value", parts[1], pl.lit("yes")),
    ).unique()
    single = cells.filter(
        pl.struct("subject_id", "name").is_unique().all().over("name"),
        pl.col("name") != "subject_id",
    )
    return single.pivot("name", index="subject_id", values="value", sort_columns=True)


def _events(
    folder: Path, structural: list[str], rows: Counter[str], where: str
) -> Iterator[pl.DataFrame]:
    for batch in _batches(folder):
        rows[where] += batch.height
        batch = batch.filter(~pl.col("code").is_in(matching(batch["code"], structural))).drop_nulls(
            "time"
        )
        # The codes that the MIMIC-IV conversion writes, and those of LOINC.
        mimic = pl.col("code").str.extract_groups(r"^LAB//(\d+)//(.*)$").struct
        loinc = pl.col("code").str.extract(r"^LOINC//?([\d-]+)$")
        in_mimic = mimic[0].replace_strict(dictionary.names("mimic"), default=None)
        bound = pl.col("text_value").str.contains(BOUND + r"[\d.]+$")
        unit = pl.col("unit") if "unit" in batch.columns else pl.lit(None, pl.String)
        yield batch.select(
            "subject_id",
            "time",
            *(["stay_id"] if "stay_id" in batch.columns else []),
            code=pl.coalesce(
                in_mimic, loinc.replace_strict(dictionary.names("loinc"), default=None), "code"
            ),
            value=pl.when(bound)
            .then("text_value")
            .otherwise(pl.coalesce(as_text(batch["numeric_value"]), "text_value")),
            unit=pl.coalesce(unit, pl.when(in_mimic.is_not_null()).then(mimic[1])),
        )
