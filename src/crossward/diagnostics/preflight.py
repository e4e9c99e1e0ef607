"""What can be known to go wrong before any training."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

import polars as pl

from crossward.cohort.build import Cohort
from crossward.cohort.examples import LABELLED, Examples
from crossward.cohort.folds import Fold
from crossward.cohort.groups import merge_environments
from crossward.cohort.settings import NONE
from crossward.cohort.splits import require_trainable
from crossward.data.infer_schema import infer_kinds
from crossward.data.schema import IMPOSSIBLE, UNLISTED, Schema, Variable, name_of
from crossward.errors import InputError, quoted
from crossward.evaluation.disclosure import shown_count
from crossward.evaluation.shapes import FoldPlan
from crossward.fitting.settings import ExperimentSettings
from crossward.fitting.tuning import tuning_folds
from crossward.methods.contract import Method
from crossward.methods.registry import RECOMMENDED, candidates, get_method
from crossward.preprocessing.coverage import coverage, known_by_row
from crossward.preprocessing.vocabulary import Vocabulary

log = logging.getLogger(__name__)

MOST_LISTED = 10


def preflight(
    cohort: Cohort,
    settings: ExperimentSettings,
    folds: Iterable[Fold],
    others: Iterable[Method] = (),
) -> dict[str, FoldPlan]:
    """For each fold: its training environments, and how well its inputs cover the held-out site."""
    found = {}
    for method in (*map(get_method, candidates(settings.methods)), *others):
        if method.uses_also and not (settings.task and settings.task.also):
            raise InputError(
                f"The method {method.name!r} learns from other outcomes, and the study names none. "
                "List them in task.also."
            )
        if (kind := cohort.outcome.kind) not in method.kinds:
            what = "censored follow-up" if kind == "survival" else f"an outcome of kind {kind}"
            raise InputError(
                f"The method {method.name!r} cannot be fitted to {what}. Leave it out."
            )
    for fold in folds:
        seen = fold.censored(cohort.examples.rows.filter(fold.for_fitting))
        require_trainable(
            seen, cohort.outcome, "" if fold.held_out == NONE else f" without {fold.held_out!r}"
        )
        if settings.tuning:
            tuning_folds(seen, cohort.outcome, settings.tuning, calendar=cohort.calendar)
        trained_on = fold.for_fitting & LABELLED & (pl.col("part") == "training")
        merged = merge_environments(
            seen.filter(trained_on), cohort.outcome, settings.training.batch_size
        )
        entry = FoldPlan(environments=len(set(merged.values())), before_merging=len(merged))
        vocabulary = Vocabulary.fit(cohort.sample.filter(trained_on))
        if len(external := cohort.sample.filter(fold.external & LABELLED)):
            covered: Any = asdict(
                coverage(external, vocabulary, f"The held-out site {fold.held_out!r}")
            )
            entry |= covered | {"absent": covered["absent"][:MOST_LISTED]}
            entry["unscorable"] = [*_invalid(cohort, fold), *_too_little(external, vocabulary)]
        found[fold.held_out] = entry
    if warning := single_environment_warning(found, settings):
        log.warning(warning)
    return found


def unscorable(folds: dict[str, FoldPlan]) -> dict[str, list[str]]:
    """As a finding of the audit, from what `preflight` gives."""
    said = [sentence for fold in folds.values() for sentence in fold.get("unscorable", ())]
    return {"Held-out rows that are scored here, but would not be by predict": said} if said else {}


def _invalid(cohort: Cohort, fold: Fold) -> Iterator[str]:
    """By the levels of the fold's own training rows."""
    sides = fold.for_fitting.alias("seen"), (fold.external & LABELLED).alias("unseen")
    inputs = cohort.overview.beside(cohort.overview.events, "subject", "site", *sides)
    # Only a variable that has a new cell, or one that was dropped, can have an invalid row.
    cells = inputs.group_by("code", "value", "category").agg(pl.any("seen", "unseen"))
    codes = {*cells.filter("unseen", ~pl.col("seen"))["code"], *cohort.impossible}
    inputs = inputs.filter(pl.col("code").is_in(list(codes)))
    kinds = infer_kinds(inputs.filter("seen"))
    limits = {code: variable.possible for code, variable in cohort.schema.variables.items()}
    schema = Schema(
        variables={c: Variable(**kind, possible=limits[c]) for c, kind in kinds.items()}
    )
    unseen = schema.convert(inputs.filter("unseen").with_columns(unit=pl.lit(None, pl.String)), ())
    problems = cohort.overview.beside(
        cohort.overview.timeline.known(schema.problems(unseen)), "site"
    )
    counts = problems.group_by("site", "code", "problem").len().sort("site", "code", "problem")
    causes = {IMPOSSIBLE: "an impossible value", UNLISTED: "a level that the training sites lack"}
    for site, code, problem, rows in counts.iter_rows():
        yield f"{shown_count(rows)} rows at {site!r} are invalid: {name_of(code)!r} has {causes[problem]}."


def _too_little(external: Examples, vocabulary: Vocabulary) -> Iterator[str]:
    sites = external.rows["site"].filter(known_by_row(external, vocabulary).too_little)
    for site, rows in sites.value_counts().sort("site").iter_rows():
        yield f"{shown_count(rows)} rows at {site!r} have almost no event that the model knows."


def single_environment_warning(
    folds: dict[str, FoldPlan], settings: ExperimentSettings
) -> str | None:
    alone = [name for name, fold in folds.items() if fold["environments"] < 2]
    affected = [
        m
        for m in settings.methods
        if alone and m != RECOMMENDED and get_method(m).needs_environments
    ]
    if not affected:
        return None
    where = "" if alone == [NONE] else f"With {quoted(alone)} held out, "
    return (
        f"{where}{'t' if where else 'T'}here is only one training environment with enough outcomes. "
        f"Invariance is then undefined, so {', '.join(affected)} trained as plain supervised. Name "
        "units or years in `environment`."
    )
