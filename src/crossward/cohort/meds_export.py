"""Writing a study's records, labels and predictions as MEDS 0.4."""

import itertools
import json
import logging
from collections.abc import Iterator, Sequence
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet

from crossward.cohort.build import Cohort
from crossward.cohort.cut import KNOWN_AT_END, at_stay_end, with_declared_units
from crossward.cohort.groups import is_period
from crossward.cohort.settings import NONE, CohortSettings
from crossward.data.codes import matching
from crossward.data.formats.meds import ABOUT, CORE, DEATH, DERIVED, TAKEN
from crossward.data.operands import stated_units
from crossward.data.parsing import expressions
from crossward.data.parsing.cells import as_text
from crossward.data.parsing.names import header_key
from crossward.data.records import Records
from crossward.errors import InputError
from crossward.outcomes.base import Outcome
from crossward.outcomes.classes import Classes
from crossward.outputs import private_file

log = logging.getLogger(__name__)

FILES = ("data", "metadata", "labels", "predictions", "study.yaml")
SPLITS = {"training": "train", "validation": "tuning", "test": "held_out"}
SUBJECTS_A_SHARD = 10_000
# Stays with no dates all begin at one moment. In MEDS they would then share their events.
APART = timedelta(days=3650)
KEY = ["source", "subject_id", "stay_id"]


class MedsWriter:
    def __init__(self, study: CohortSettings, sources: Sequence[Records], folder: Path) -> None:
        self.study, self.sources, self.folder = study, sources, folder
        stays = pl.concat(
            records.stays.select(
                *KEY[1:],
                source=number,
                shift=APART * (pl.col("order").cast(pl.Int64) - 1) * int(not records.shares_clock),
            )
            for number, records in enumerate(sources)
        )
        people = stays.select(KEY[:2]).unique().sort(KEY[:2])
        own = people["subject_id"].cast(pl.Int64, strict=False)
        if len(sources) > 1 or not own.cast(pl.String).equals(people["subject_id"]):
            # Of equal length, so that as text they sort like the ids that they stand for.
            own = pl.int_range(people.height, eager=True) + 10 ** len(str(people.height))
        self.people = people.with_columns(meds_id=own)
        self.stays = stays.join(self.people, on=KEY[:2], maintain_order="left")

    def write_records(self, name: str) -> None:
        marks = [self._marks(number, records) for number, records in enumerate(self.sources)]
        empty = pl.concat((own.clear() for own in marks), how="diagonal_relaxed")
        shards, seen = itertools.count(), []
        for number, records in enumerate(self.sources):
            for stays, part in records.parts(self._stays(number)):
                own = marks[number].filter(pl.col("subject_id").is_in(stays["meds_id"].implode()))
                events = pl.concat(
                    [empty, own, *self._events(number, part)], how="diagonal_relaxed"
                )
                events = events.sort("subject_id", "time", "code", maintain_order=True)
                shard = (pl.col("subject_id").rank("dense") - 1) // SUBJECTS_A_SHARD
                for table in events.with_columns(shard=shard).partition_by(
                    "shard", include_key=False
                ):
                    self._write(table, f"data/{next(shards)}.parquet")
                seen.append(events.select(pl.col("code").unique()))
        codes = (
            pl.concat(seen)
            .unique()
            .sort("code")
            .with_columns(
                description=pl.lit(None, pl.String), parent_codes=pl.lit(None, pl.List(pl.String))
            )
        )
        self._write(codes, "metadata/codes.parquet")
        titles = pl.Series([records.data.title for records in self.sources]).gather(
            self.people["source"]
        )
        self._write(
            self.people.select(subject_id="meds_id", source=titles, source_subject_id="subject_id"),
            "metadata/subject_ids.parquet",
        )
        first, *others = (r.columns.derivations(r.data.static) for r in self.sources)
        derived = {n: sql for n, sql in first.items() if all(o.get(n) == sql for o in others)}
        about = {
            "dataset_name": name,
            "etl_name": "crossward",
            "etl_version": version("crossward"),
            "meds_version": "0.4.1",
            DERIVED: derived,
            "site_id_columns": ["site"],
            "raw_source_id_columns": ["stay_id"],
            "code_modifier_columns": ["unit"],
            "other_extension_columns": [
                c for c in empty.columns if c not in (*CORE, "site", "stay_id", "unit")
            ],
        }
        self.file(ABOUT).write_text(json.dumps(about, indent=1), "utf-8")
        if any(records.recordings is not None for records in self.sources):
            log.warning("MEDS has no place for signals, images or notes, so they are left out.")

    def write_labels(self, cohort: Cohort) -> None:
        rows = self._placed(cohort.labelled)
        labels = rows.select(
            subject_id="meds_id", prediction_time="time", **_values(cohort.outcome)
        )
        self._write(labels, "labels/0.parquet")
        splits = (
            rows.select(subject_id="meds_id", split=pl.col("part").replace_strict(SPLITS))
            .unique()
            .sort("subject_id")
        )
        self._write(splits, "metadata/subject_splits.parquet")

    def write_predictions(self, predictions: pl.DataFrame, cohort: Cohort) -> None:
        """For meds-evaluation: a file for each method and seed, of the risks at unseen sites."""
        split = "external" if (predictions["split"] == "external").any() else "internal"
        keys = ["subject_id", "stay_id", "site", "prediction_time", "label"]
        chosen = predictions.filter(split=split)
        rows = chosen.join(
            self._placed(cohort.labelled), on=keys, nulls_equal=True, maintain_order="left"
        )
        if rows.height != chosen.height:
            raise InputError(
                "--predictions does not match this study's cohort. Give the file that `run` wrote for it."
            )
        for (method, seed), own in rows.group_by("method", "seed"):
            table = own.select(
                subject_id="meds_id",
                prediction_time="time",
                boolean_value=pl.col("label").cast(pl.Boolean),
                predicted_boolean_value=pl.col("risk") >= 0.5,
                predicted_boolean_probability=pl.col("risk").cast(pl.Float32),
            )
            self._write(table, f"predictions/{Path(method).name}_seed{seed}.parquet")

    def _placed(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.join(self.stays, on=KEY, maintain_order="left")
        return rows.with_columns(time=pl.coalesce("prediction_time", "start") + pl.col("shift"))

    def stay_columns(self, records: Records) -> dict[str, str]:
        """The stays' columns that the study uses, by their names in MEDS."""
        names = [
            *records.data.static,
            self.study.hold_out,
            *self.study.environment,
            *self.study.subgroups,
        ]
        for key, sql in (
            (f"compare.{n}", own.column) for n, own in self.study.compare.items() if own.column
        ):
            names += (
                [sql] if records.columns.has(sql) else expressions.parse(sql, key).meta.root_names()
            )
        names = [n for n in names if header_key(n) not in ("subject_id", "stay_id", "start")]
        kept = [n for n in names if n not in (NONE, "site") and not is_period(records, n)]
        return {
            f"stay_{key}" if (key := header_key(n)) in (*TAKEN, "end") else key: n for n in kept
        }

    def _stays(self, number: int) -> pl.DataFrame:
        return self.sources[number].stays.hstack(
            self.stays.filter(source=number).select("meds_id", "shift")
        )

    def _marks(self, number: int, records: Records) -> pl.DataFrame:
        """Admissions with the stays' columns, discharges and deaths."""
        columns, stays = records.columns, self._stays(number)
        extra = {
            ours: as_text(columns.cells(name, "data"))
            for ours, name in self.stay_columns(records).items()
        }
        for name in records.data.static:
            if (units := stated_units(records, header_key(name))).count():
                extra[f"{header_key(name)}_unit"] = units
        times = {"HOSPITAL_DISCHARGE": stays["end"]}
        if columns.has("death_time"):
            times[DEATH] = columns.times("death_time", "data")
        elif columns.has("died"):
            times[DEATH] = pl.select(
                pl.when(columns.truth("died", "data")).then(stays["end"])
            ).to_series()

        def marks(code: str, time: pl.Series) -> pl.DataFrame:
            return stays.select(
                subject_id="meds_id",
                time=time + pl.col("shift"),
                code=pl.lit(code),
                site="site",
                stay_id="stay_id",
            )

        parts = [marks("HOSPITAL_ADMISSION", stays["start"]).with_columns(**extra)]
        parts += [marks(code, time).drop_nulls("time") for code, time in times.items()]
        if DEATH in times:
            parts[-1] = parts[-1].sort("time", "stay_id").unique("subject_id", keep="last")
        blank = {
            "numeric_value": pl.lit(None, pl.Float32),
            "text_value": pl.lit(None, pl.String),
            "unit": pl.lit(None, pl.String),
        }
        parts[0] = parts[0].with_columns(**blank).select(*CORE, "unit", "site", "stay_id", *extra)
        return pl.concat(parts, how="diagonal_relaxed")

    def _events(self, number: int, records: Records) -> Iterator[pl.DataFrame]:
        stays = self._stays(number)
        if (events := records.events) is not None:
            events = events.filter(
                ~pl.col("code").is_in(matching(events["code"], records.data.ignore))
            )
            events = at_stay_end(records.stays, records.discharges, events, KNOWN_AT_END)
            # One that names no stay takes its site and its subject from the subject's first.
            first = (
                stays.sort("order").unique("subject", keep="first").select("subject", first="stay")
            )
            events = events.join(first, on="subject").with_columns(row=pl.coalesce("stay", "first"))
            events = events.cast({"code": pl.String, "unit": pl.String})
            events = with_declared_units(records, stays.with_columns(row="stay"), events)
            owner = stays[events["row"]]
            named = pl.when(pl.col("stay").is_not_null())
            yield (
                events.select(
                    "code",
                    "unit",
                    subject_id=owner["meds_id"],
                    time=pl.col("time") + owner["shift"],
                    numeric_value=pl.col("value").cast(pl.Float32),
                    text_value="category",
                    site=named.then(owner["site"]),
                    stay_id=named.then(owner["stay_id"]),
                )
            )

    def _write(self, table: pl.DataFrame, name: str) -> None:
        """MEDS asks for Arrow's plain strings, except in text_value."""
        plain = {pl.String(): pa.string(), pl.List(pl.String): pa.list_(pa.string())}
        arrow = table.to_arrow()
        fields = [
            f if f.name == "text_value" else f.with_type(plain.get(table.schema[f.name], f.type))
            for f in arrow.schema
        ]
        pa.parquet.write_table(arrow.cast(pa.schema(fields)), self.file(name))

    def file(self, name: str) -> Path:
        (self.folder / name).parent.mkdir(mode=0o700, exist_ok=True)
        return private_file(self.folder / name)


def _values(outcome: Outcome) -> dict[str, pl.Expr]:
    """The label in MEDS's columns. A time to an event is its days and its cause's number."""
    label = pl.col("label")
    if isinstance(outcome, Classes):
        return {"categorical_value": pl.lit(pl.Series(outcome.names)).gather(label)}
    if outcome.kind == "survival":
        # Rounding must not move an event past a horizon, nor the end of follow-up before one.
        cause = pl.col("cause").cast(pl.Int64)
        days = pl.col("days").cast(pl.Float32)
        is_wrong = pl.when(cause > 0).then(days > pl.col("days")).otherwise(days < pl.col("days"))
        safe = days * (1 + is_wrong * pl.when(cause > 0).then(-1).otherwise(1) * 2**-23)
        return {"integer_value": cause, "float_value": safe.cast(pl.Float32)}
    if outcome.kind == "continuous":
        return {"float_value": label.cast(pl.Float32)}
    return {"boolean_value": label.cast(pl.Boolean)}
