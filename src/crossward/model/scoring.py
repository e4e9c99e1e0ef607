"""A risk, or the reason that there is none, for every stay."""

from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from crossward.cohort.assemble import cut_examples
from crossward.cohort.examples import Examples
from crossward.cohort.settings import Every
from crossward.cohort.timing import open_until, prediction_points, read_moment
from crossward.data.records import Records
from crossward.errors import InputError
from crossward.evaluation.tables import by_output, value_columns
from crossward.model.explain import main_contributions
from crossward.model.guard import guard, warn_of
from crossward.model.model import Model
from crossward.model.statuses import SCORED, judge
from crossward.outcomes.base import Outcome
from crossward.settings import parse_duration

IDS = ("subject_id", "stay_id", "site", "prediction_time")
OPTIONAL = ("notes", "model_id", "embedding", "contributions")
TIMELINESS = (SCORED, "too_early", "ended")
NEVER = np.datetime64("NaT", "us")
CHECKED_ROWS, FEWEST_CHECKED = 10_000, 200  # in all, and at a site


def predict_records(
    model: Model,
    records: Records,
    as_of: str | None,
    *,
    embeddings: bool,
    explain: bool,
) -> pl.DataFrame:
    records, accept = usable_by(model, records), records.data.accept
    points = points_to_score(model, records, as_of).with_row_index("point")
    found, checked, remarks, scored = [], [], [], points.filter(status=SCORED)
    a_site = max(FEWEST_CHECKED, CHECKED_ROWS // max(1, scored["site"].n_unique()))
    scored = scored.with_columns(drawn=pl.col("point").hash().rank().over("site") <= a_site)
    for examples in cut_examples(records, scored, model.timing, model.schema, accept):
        if records.overflow:
            # The checks need a site as a whole, so they get some rows of each part, once all are in.
            checked.append(examples.filter(pl.col("drawn")))
        else:
            guard(model, examples, accept)
        if len(examples) or not scored.height:
            judged, point = judge(model, examples, accept), examples.rows["point"]
            remarks.append(judged.remarks.with_columns(row=point.gather(judged.remarks["row"])))
            columns = outputs(
                model, valid := judged.scored(), embeddings=embeddings, explain=explain
            )
            risks = valid.rows.select("point").with_columns(**columns)
            statuses = point.to_frame().with_columns(
                judged=pl.Series(judged.statuses, dtype=pl.String)
            )
            found.append(statuses.join(risks, on="point", how="left"))
    if checked:
        guard(model, Examples.joined(checked), accept)
    warn_of(said := pl.concat(remarks))
    notes = said.group_by(point="row").agg(notes=pl.col("note").str.join(" "))
    table = points.join(pl.concat(found), on="point", how="left", maintain_order="left")
    table = table.join(notes, on="point", how="left", maintain_order="left")
    table = table.with_columns(status=pl.coalesce("judged", "status"), model_id=pl.lit(model.id))
    table = by_output(table, model.outcome, ["contributions"] * explain)
    optional = (name for name in OPTIONAL if name in table.columns)
    return table.select(*columns_of(model.outcome), *optional)


def columns_of(outcome: Outcome) -> tuple[str, ...]:
    return *IDS, *filter(None, [outcome.key]), "status", *value_columns(outcome)


def outputs(
    model: Model, examples: Examples, *, embeddings: bool = False, explain: bool
) -> dict[str, Any]:
    """The outcome's `columns`, and any that are asked for."""
    outcome, predictor = model.outcome, model.predictor if embeddings else model.predictor.counted
    logits, h = (
        predictor.predict(examples)
        if len(examples)
        else (np.zeros((0, *outcome.direction.shape)), None)
    )
    found: dict[str, Any] = outcome.columns(logits)
    if embeddings:
        if h is None and len(examples):
            raise InputError(
                f"This {predictor.method} model has no embedding. Leave out --embeddings, or "
                "train a neural method."
            )
        found["embedding"] = pl.Series([] if h is None else h).cast(pl.List(pl.Float32))
    for name, direction in (
        zip(outcome.outputs, outcome.directions, strict=False) if explain else ()
    ):
        usual = model.profile.usual.get(name, model.profile.parts)
        parts = main_contributions(predictor, model.vocabulary, usual, examples, direction)
        if outcome.kind == "continuous":
            parts = parts.list.eval(
                pl.element().struct.rename_fields(["variable", "through", "effect"])
            )
        found[f"contributions.{name}" if outcome.key else "contributions"] = parts
    return found


def usable_by(model: Model, records: Records) -> Records:
    """The records, less the tables that the model has no use for."""
    vocabulary = model.vocabulary
    if vocabulary.has_events and records.events is None and records.recordings is None:
        raise InputError(
            f"The model uses events, but {records.data.place} has no events table. Add one, or name "
            "it in data.events."
        )
    if not vocabulary.has_events:
        records = replace(records, events=None, overflow=None)
    if not vocabulary.modalities:
        records = replace(records, recordings=None)
    elif records.recordings is None and not vocabulary.codes:
        raise InputError(
            f"The model uses only recordings, but {records.data.place} has no recordings table. Add "
            "one, or name it in data.recordings."
        )
    return records


def points_to_score(model: Model, records: Records, as_of: str | None) -> pl.DataFrame:
    """Without `as_of`, records are taken as complete up to the prediction time."""
    at = model.timing.predict_at
    now = None if as_of is None else _read_as_of(records, as_of)
    if at is None and (model.vocabulary.timed or records.is_timed):
        if now is None:
            raise InputError(
                "The inputs have times, but this model has no prediction time of its "
                "own. Say when to predict with --as-of."
            )
        points = records.stays.with_columns(prediction_time=now)
    else:
        is_open = isinstance(at, Every) and records.has_end and records.stays["end"].has_nulls()
        points = prediction_points(
            records, model.timing, now, open_until(records) if is_open else None
        )

    start, end, time = (points[name].to_numpy() for name in ("start", "end", "prediction_time"))
    moment = NEVER if now is None else now.gather(points["stay"]).to_numpy()
    found = timeliness(start, end, time, moment, awaits_end=records.has_end and at == "discharge")
    points = points.with_columns(status=pl.Series(TIMELINESS).gather(found))
    return points.sort("subject", "order", "prediction_time")


def timeliness(start: Any, end: Any, time: Any, now: Any, *, awaits_end: bool) -> np.ndarray:
    """A position in TIMELINESS. The times are NumPy's, and no comparison with a blank one holds."""
    ended = ((end < time) | (end < start)) & ~(end > now)
    too_early = (np.isnat(end) & awaits_end) | (time > now) | (start > now)
    return np.where(ended, 2, too_early)


def _read_as_of(records: Records, text: str) -> pl.Series:
    """A timestamp, or a duration from each stay's start."""
    try:
        elapsed: timedelta = parse_duration(text)
    except ValueError:
        return read_moment(records, text, "--as-of")
    return records.stays["start"] + elapsed
