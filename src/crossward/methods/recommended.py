"""The best of the other methods, or a blend of them, for a site that none has seen."""

from dataclasses import replace
from typing import Any

import polars as pl

from crossward.cohort.examples import LABELLED, Examples
from crossward.cohort.folds import inner_folds
from crossward.errors import InputError, TrainingError
from crossward.methods.blend import Blend
from crossward.methods.choice import choose, unseen_calibration
from crossward.methods.contract import Job, Method
from crossward.methods.fitted import Fitted, fit_once
from crossward.methods.registry import BASELINES, candidates
from crossward.methods.settings import MethodSettings


def fit(job: Job) -> Blend:
    among = job.context.among or {method: {} for method in candidates(())}
    left_out, folds = inner_folds(
        job.examples.rows, job.settings.recommended.folds, calendar=job.context.calendar
    )
    done, fits = 0, len(among) * (len(folds) + 1)

    def member(method: str, examples: Examples, settings: MethodSettings) -> Fitted:
        nonlocal done
        before, done = done, done + 1
        progress = lambda share: job.progress((before + share) / fits)  # noqa: E731
        return fit_once(
            method, examples, settings, job.seed, progress, replace(job.context, among={})
        )[0]

    def whole(method: str) -> Fitted:
        return member(method, job.examples, job.settings.changed(among[method]))

    parts = []
    for number, fold in enumerate(folds):
        seen, unseen = job.examples.filter(fold.seen), job.examples.filter(fold.external & LABELLED)
        try:
            fitted = {method: member(method, seen, job.settings) for method in among}
        except TrainingError:
            raise
        except InputError:  # what is left of a small cohort can be too little for any input
            continue
        parts.append(_scored(fitted, unseen, number, len(seen) / len(job.examples)))
    if not parts:
        left_out, parts = (
            "validation rows",
            [_scored({m: whole(m) for m in among}, job.validation, 0, 1.0)],
        )

    rows = pl.concat(parts)
    choice: dict[str, Any] = choose(rows, list(among)) | {"left_out": left_out, "folds": len(parts)}
    chosen = choice["chosen"]
    intercept, slope = unseen_calibration(rows, chosen)
    job.notes["choice"] = choice | {"calibration": [intercept, slope]}
    networks = [method for method in among if method not in BASELINES]
    members = []
    for method in dict.fromkeys([*([n for n in networks if n in chosen] or networks)[:1], *chosen]):
        one = whole(method)
        line = intercept + slope * one.calibration[0], slope * one.calibration[1]
        members.append(((method in chosen) / len(chosen), replace(one, calibration=line)))
    return Blend(members, job.notes["choice"])


def _scored(
    fitted: dict[str, Fitted], unseen: Examples, number: int, trained: float
) -> pl.DataFrame:
    return unseen.rows.select("site", "subject", pl.col("label").cast(pl.Int64)).with_columns(
        inner_fold=number,
        trained=trained,
        **{method: pl.Series(one.log_odds(unseen)) for method, one in fitted.items()},
    )


METHOD = Method(
    fit, Blend.load, search={}, reads=tuple(MethodSettings.model_fields), cost=10, calibrated=True
)
