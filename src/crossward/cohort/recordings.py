"""The cut at the prediction time, for signals, images and notes."""

import logging
import math
from datetime import timedelta

import polars as pl

from crossward.cohort.cut import at_stay_end, rows_between
from crossward.cohort.examples import RECORD, RECORDING_SCHEMA
from crossward.cohort.settings import Timing
from crossward.data.media.recording import Recording
from crossward.data.records import Records
from crossward.errors import InputError

log = logging.getLogger(__name__)

EARLIER = timedelta(days=1)
DESCRIPTION = ["kind", "path", "text", "channels", "rate", "span"]


def cut_recordings(records: Records, points: pl.DataFrame, timing: Timing) -> pl.DataFrame:
    """Each point's recordings, all of them read once. A signal is cut to the window of the inputs."""
    if (recordings := records.recordings) is None or points.is_empty():
        return RECORDING_SCHEMA.to_frame()
    longest = timing.signal_length.total_seconds()
    if points["prediction_time"].null_count() == points.height:
        whole = pl.lit([0.0, math.inf, longest])
        if recordings["stay"].has_nulls():
            raise InputError(
                "Some subjects have several stays, and recordings with neither a stay_id nor a "
                "time. Add stay_id to the recordings table."
            )
        found = recordings.join(points.select("stay", "row"), on="stay")
        return _inspected(found.with_columns(span=whole, hours=None))
    if len(untimed := recordings["untimed_in"].drop_nulls()) and timing.predict_at != "discharge":
        raise InputError(
            f"{untimed[0]} has no `time` column, so its recordings may come from after the "
            "prediction. Add one, or set `at_start: true` if each was made as its stay began."
        )
    recordings = at_stay_end(
        records.stays, records.discharges, recordings, pl.col("time").is_null()
    )
    now = points["prediction_time"]
    since = points["start"] if timing.lookback is None else now - timing.lookback
    # A signal that began earlier may still be running when the window opens.
    earliest = pl.select(pl.min_horizontal(since, points["start"]) - EARLIER).to_series()
    found, point = rows_between(records, recordings, points, earliest)

    def seconds_to(moments: pl.Series) -> pl.Expr:
        return (moments.gather(point) - pl.col("time")).dt.total_microseconds() / 1e6

    is_signal = pl.col("kind") == "signal"
    last = pl.when(pl.col("moved")).then(math.inf).otherwise(seconds_to(now))
    span = pl.concat_list(seconds_to(since).clip(0), last, longest)
    found = found.with_columns(span=pl.when(is_signal).then(span).otherwise([0.0]))
    return _inspected(found.filter((is_signal & ~pl.col("moved")) | (seconds_to(since) <= 0)))


def _inspected(found: pl.DataFrame) -> pl.DataFrame:
    distinct = found.select(DESCRIPTION).unique(maintain_order=True)
    log.info(f"Checking {distinct.height:,} recordings.")
    facts, failures = [], {}
    for description in distinct.iter_rows():
        recording = Recording(*description)
        try:
            facts.append(recording.inspect())
        except InputError:
            raise
        except Exception as error:  # each format's library has its own errors for a damaged file
            cause = "it does not exist" if isinstance(error, FileNotFoundError) else str(error)
            failures[recording.path or "A note"] = " ".join(cause.split())[:200]
    if failures:
        path, cause = min(failures.items())
        others = f" Nor can {len(failures) - 1:,} other recordings." if len(failures) > 1 else ""
        raise InputError(
            f"{path} cannot be read ({cause}).{others} Mend the files, or remove their rows from "
            "the recordings table."
        )
    schema = {name: RECORDING_SCHEMA[name] for name in ("digest", "has_channels", "has_rate")}
    distinct = distinct.hstack(pl.DataFrame(facts, schema, orient="row"))
    found = found.join(distinct, on=DESCRIPTION, nulls_equal=True).drop_nulls("digest")
    return found.select(RECORDING_SCHEMA.names()).cast(RECORDING_SCHEMA)


def in_order(recordings: pl.DataFrame) -> pl.DataFrame:
    """Sorted by content, so that neither file names nor the table's order can matter."""
    kinds = recordings.select("modality", "kind").unique()
    if len(
        bad := kinds.filter(pl.col("modality").is_duplicated() | (pl.col("modality") == RECORD))
    ):
        raise InputError(
            f"The modality {bad['modality'].min()!r} has recordings of two kinds, or takes the name "
            "of the record. Give each kind its own name in the recordings table."
        )
    key = ["row", "modality", "hours", "digest"]
    return recordings.unique(key).sort(key)
