"""A study's stays, read as a saved model reads them."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import polars as pl

from crossward.cohort.assemble import cut_examples
from crossward.cohort.build import require_task
from crossward.cohort.eligibility import eligible, with_criteria
from crossward.cohort.examples import LABELS, Examples
from crossward.cohort.flow import NO_SITE, UNKNOWN, Flow
from crossward.cohort.groups import period_of
from crossward.cohort.settings import Task, Timing
from crossward.cohort.shards import in_shards
from crossward.cohort.timing import event_window
from crossward.cohort.values import numbered_classes, outcome_of
from crossward.data.infer_schema import infer_kinds, infer_schema
from crossward.data.read import separate_sources
from crossward.data.records import Records
from crossward.data.schema import OPERAND, Schema, Variable, name_of, without_operands
from crossward.data.store import SpillPolicy
from crossward.errors import InputError, quoted
from crossward.model.guard import guard, warn_of
from crossward.model.model import Model
from crossward.model.scoring import points_to_score, usable_by
from crossward.model.statuses import SCORED, judge, require_some
from crossward.outcomes.classes import Classes
from crossward.outcomes.risks import Risk
from crossward.preprocessing.vocabulary import Vocabulary
from crossward.study import Study

log = logging.getLogger(__name__)

LONG_STAY = 0.95  # a quantile
COMMON_LEVEL = 0.1


class SiteData:
    """The stays that meet the study's criteria and reach the prediction time.

    Data that are too large to hold go to shards in the `folder`, or with `sample` give a random part
    of each site. With `more`, the study's own inputs are read too. With `by`, each row has its
    `period`, and may lack its label.
    """

    def __init__(
        self,
        model: Model,
        study: Study,
        *,
        outcomes: bool,
        sample: bool = False,
        folder: Path | None = None,
        more: bool = False,
        by: str | None = None,
    ) -> None:
        self.model, self.study, self.folder = model, study.as_one_cohort(), folder
        self.task = _like_the_models(require_task(study), model) if outcomes else None
        self.sources: list[tuple[Records, pl.DataFrame]] = []
        # A model with no time of its own is given those of the labels.
        has_times = study.task and study.task.path and not model.timing.predict_at
        task = self.task or (study.task if has_times else None)
        for data in (sources := separate_sources(study.data)):
            window = event_window(model.timing, task.events if task else ())
            spill = SpillPolicy(folder, 1 / len(sources)) if sample or folder else None
            records = model.inputs.read(data, window, spill, outcomes=task is not None, more=more)
            usable = usable_by(model, records)
            if more and model.timing.predict_at:
                usable = replace(usable, events=records.events, overflow=records.overflow)
            if task:
                flow = eligible(records, self.study, task)
            else:
                points = points_to_score(model, usable, None).filter(status=SCORED)
                flow = Flow(points.with_columns(excluded=pl.lit(None, pl.String)))
                flow = with_criteria(flow, records, self.study)
            excluded = pl.col("excluded")
            kept = excluded.is_null()
            if by:
                flow = flow.with_columns(period=_periods(records, flow.points, model.timing, by))
                kept = (kept | excluded.str.starts_with(UNKNOWN)) & pl.col("period").is_not_null()
            if task:
                flow = flow.with_columns(label=pl.when(excluded.is_null()).then("label"))
            self.sources.append(
                (usable, flow.points.filter(kept).sort("subject", "order", "prediction_time"))
            )

    def examples(self, *, any_unit: bool = False) -> Examples:
        """Cut as in training. With `any_unit`, a unit that cannot be converted does not stop the study."""
        return self._cut(self.model.schema, None if any_unit else self.study.accept)

    def with_new_inputs(self) -> tuple[Model, Examples]:
        """The same model, but able to read the inputs that it lacked, and the examples with those."""
        model, accept = self.model, self.study.accept
        raw, known = (
            (whole := self._cut(None, accept)).sample(by_site=True),
            {*model.schema.variables, *model.vocabulary.variables},
        )
        new = raw.events.remove(
            pl.col("code").is_in(known) | pl.col("code").str.contains(OPERAND, literal=True)
        )
        variables = (
            infer_schema(new, raw.rows["subject"], accept).variables | model.schema.variables
        )
        variables |= dict(_with_local_levels(model.schema, raw, accept))
        schema = Schema(**model.schema.model_dump(exclude={"variables"}), variables=variables)
        examples = whole.changed(
            lambda part: replace(part, events=schema.convert(part.events, accept))
        )
        sample = examples.sample()
        own = Vocabulary.fit(replace(sample, events=without_operands(sample.events)))
        vocabulary = model.vocabulary.with_codes_of(own, model.vocabulary.share_of)
        inputs = model.inputs.extended(
            [records for records, _ in self.sources], map(name_of, known)
        )
        features = replace(model.features, vocabulary=vocabulary)
        return replace(model, features=features, inputs=inputs, schema=schema), examples

    def _parts(self, schema: Schema | None, accept: tuple[str, ...] | None) -> Iterator[Examples]:
        for number, (records, points) in enumerate(self.sources):
            # Separate sources hold separate people.
            subject = pl.col("subject").cast(pl.Int64) + number * 2**32
            others = [
                pl.selectors.by_name("subject_id", "period", require_all=False),
                *[LABELS] * bool(self.task),
            ]
            for part in cut_examples(records, points, self.model.timing, schema, accept):
                yield part.with_rows(
                    part.rows.select(subject, pl.col("site").fill_null(NO_SITE), *others)
                )

    def _cut(self, schema: Schema | None, accept: tuple[str, ...] | None) -> Examples:
        model, task, parts = self.model, self.task, self._parts(schema, accept)
        folder = self.folder if any(records.overflow for records, _ in self.sources) else None
        if not len(
            examples := in_shards(parts, folder) if folder else Examples.joined(list(parts))
        ):
            raise InputError(
                "No stay in the study meets its criteria and reaches the prediction time"
                f"{' with a known outcome' if task else ''}. Check `include` and the times."
            )
        if not task:
            return examples
        if isinstance(model.outcome, Classes):
            return examples.with_rows(
                numbered_classes(examples.rows, model.outcome.names), model.outcome
            )
        outcome, rows = outcome_of(examples.rows, task)
        return examples.with_rows(rows, outcome)


def _with_local_levels(
    schema: Schema, raw: Examples, accept: tuple[str, ...]
) -> Iterator[tuple[str, Variable]]:
    """A category may gain levels. If it has also lost a common one, that was more likely respelt."""
    categories = {c: v for c, v in schema.variables.items() if v.kind == "category" and v.levels}
    inputs = schema.convert(raw.events.filter(pl.col("code").is_in(list(categories))), accept)
    for code, local in infer_kinds(raw.beside(inputs, "subject")).items() if inputs.height else ():
        old, levels = categories[code].levels or {}, local.get("levels") or {}
        if all(level in levels for level, share in old.items() if share >= COMMON_LEVEL):
            yield code, categories[code].model_copy(update={"levels": levels | old})


def _periods(records: Records, points: pl.DataFrame, timing: Timing, by: str) -> pl.Series:
    """Null at the two ends of an extract, if the predictions there are not the usual mix.

    At first it has no long stays yet, and after the last admission it has only those.
    """
    start, time = pl.col("start"), pl.col("prediction_time")
    if isinstance(timing.predict_at, timedelta) or not points["prediction_time"].count():
        return period_of(records, points["start"], by, "--by")
    settled = start.min() + (time - start).quantile(LONG_STAY)
    times = points.select(pl.when(time.is_between(settled, start.max())).then(time)).to_series()
    return period_of(records, times, by, "--by")


def scorable(model: Model, examples: Examples, study: Study) -> Examples:
    """What `predict` would give a risk to, as it would hand it to the model."""
    guard(model, examples.sample(by_site=True), study.accept)
    remarks, done = [], 0

    def scored(part: Examples) -> Examples:
        nonlocal done
        judged = judge(model, part, study.accept)
        remarks.append(judged.remarks.with_columns(pl.col("row") + done))
        done += len(part)
        return judged.scored()

    found = examples.changed(scored)
    warn_of(said := pl.concat(remarks))
    return require_some(found, said)


def warn_if_several_sites(examples: Examples, done: str) -> None:
    if len(sites := examples.rows["site"].unique().sort()) > 1:
        log.warning(
            f"{done} {quoted(sites)} together, and may suit none of them alone. Choose one in `include`."
        )


def _like_the_models(task: Task, model: Model) -> Task:
    """A time to an event can be read at any horizons, so it is read at the model's."""
    outcome = model.outcome
    if task.predict_at != model.timing.predict_at:
        raise InputError(
            f"task.predict_at: the study predicts {task.in_words}, but the model predicts "
            f"{model.timing.in_words}. Give the study the model's timing."
        )
    is_risk = task.kind not in ("continuous", "classes") and len(task.horizons) <= 1
    if outcome.key == "horizon" and task.kind == "survival":
        task = task.model_copy(update={"horizon": outcome.outputs})
    elif not (
        is_risk and len(outcome.outputs) == 1
        if isinstance(outcome, Risk)
        else task.kind == outcome.kind
    ):
        raise InputError(
            f"task.kind: the model predicts {quoted(outcome.outputs)} for an outcome of kind "
            f"{outcome.kind}, and this study's task is of another. Give it the task that the model had."
        )
    if task.outcome_in_words != model.about["outcome"]:
        log.warning(
            f"The model predicts {model.about['outcome']}, and this study's outcome is "
            f"{task.outcome_in_words}. They are taken to be the same."
        )
    return task
