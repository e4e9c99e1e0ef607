"""A risk, or the reason that there is none, for every stay."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from crossward.cohort.examples import Examples
from crossward.errors import InputError
from crossward.model.explain import main_contributions
from crossward.model.new_data import examples_at, guard, points_to_score, usable_by
from crossward.model.saved import Model
from crossward.sources.records import Records

COLUMNS = ("subject_id", "stay_id", "site", "prediction_time", "status", "risk")
OPTIONAL = ("embedding", "contributions")
CHECKED_ROWS, FEWEST_CHECKED = 10_000, 200  # in all, and at a site


def predict_records(
    model: Model,
    records: Records,
    as_of: str | None,
    accept: Iterable[str],
    *,
    embeddings: bool,
    explain: bool,
) -> pl.DataFrame:
    records = usable_by(model, records)
    points = points_to_score(model, records, as_of).with_row_index("point")
    found, checked, scored = [], [], points.filter(status="scored")
    a_site = max(FEWEST_CHECKED, CHECKED_ROWS // max(1, scored["site"].n_unique()))
    scored = scored.with_columns(drawn=pl.col("point").hash().rank().over("site") <= a_site)
    for own, part in records.parts(scored):
        examples = examples_at(model, part, own)
        if records.overflow:
            # The checks need a site as a whole, so they get some rows of each part, once all are in.
            checked.append(examples.filter(pl.col("drawn")))
        else:
            guard(model, examples, accept)
        if len(examples) or not scored.height:
            found.append(_scored(model, examples, embeddings=embeddings, explain=explain))
    if checked:
        guard(model, Examples.joined(checked), accept)
    table = points.join(pl.concat(found), on="point", how="left", maintain_order="left")
    return table.select(*COLUMNS, *(name for name in OPTIONAL if name in table.columns))


def _scored(model: Model, examples: Examples, *, embeddings: bool, explain: bool) -> pl.DataFrame:
    risk, h = model.fitted.predict(examples) if len(examples) else (np.zeros(0), None)
    found = examples.rows.select("point", risk=pl.Series(risk, dtype=pl.Float64))
    if embeddings:
        if h is None and len(examples):
            raise InputError(
                f"This {model.fitted.method} model has no embedding. Leave out --embeddings, or "
                "train a neural method."
            )
        found = found.with_columns(
            embedding=pl.Series([] if h is None else h).cast(pl.List(pl.Float32))
        )
    if explain:
        found = found.with_columns(
            contributions=main_contributions(model.fitted, model.profile.parts, examples)
        )
    return found
