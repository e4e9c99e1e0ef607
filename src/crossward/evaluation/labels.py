"""Giving predictions the labels of a study."""

import polars as pl

from crossward.cohort.subgroups import PREFIX
from crossward.errors import InputError
from crossward.sources.times import TIME


def with_labels(rows: pl.DataFrame, points: pl.DataFrame, where: str) -> pl.DataFrame:
    """`points` is a cohort flow's. A row that the study excludes gets that as its `reason`."""
    keys: list[str] = [name for name in ("subject_id", "stay_id") if name in rows.columns]
    if "site" in rows.columns and points["source"].n_unique() > 1:
        keys.append("site")  # separate sources can reuse ids
    if "prediction_time" in rows.columns and rows["prediction_time"].count():
        time = rows["prediction_time"]
        if time.dtype == pl.String:
            time = time.str.replace(" ", "T").str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", strict=False)
        rows, keys = rows.with_columns(time.cast(TIME, strict=False)), [*keys, "prediction_time"]
    labels = points.select(
        *keys,
        *(name for name in ("site", "label") if name not in keys),
        pl.selectors.starts_with(PREFIX),
        reason="excluded",
        found=True,
    )
    if labels.select(keys).is_duplicated().any():
        raise InputError(
            f"{', '.join(keys)} in {where} cannot tell the study's rows apart. Add the columns site, "
            "stay_id and prediction_time, as `predict` writes them."
        )
    rows = rows.drop({"site", "label"} - {*keys}, strict=False).join(
        labels, on=keys, how="left", nulls_equal=True
    )
    if (strangers := rows.filter(pl.col("found").is_null(), pl.col("risk").is_not_null())).height:
        raise InputError(
            f"{strangers.height:,} rows of {where} match no {', '.join(keys)} in the study, the first "
            f"being row {strangers['number'].sort()[0]} under the header. Use the study that they were "
            "predicted for, with the model's predict_at, and times such as 2024-03-01 14:30:00."
        )
    return rows.with_columns(label=pl.when(pl.col("reason").is_null()).then("label"))
