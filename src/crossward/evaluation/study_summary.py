"""What `run` reports beside the scores: the cohort, the modalities and the fits' own notes."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl

from crossward.cohort.build import Cohort
from crossward.cohort.compared import Compared
from crossward.cohort.examples import RECORD, Examples
from crossward.cohort.timeline import stamps
from crossward.evaluation.assessment import assess
from crossward.evaluation.characteristics import characteristics
from crossward.evaluation.disclosure import by_site, shown, shown_share
from crossward.evaluation.measures import measure_of
from crossward.evaluation.results import Results
from crossward.evaluation.scoring import Bootstrap
from crossward.evaluation.settings import EvaluationSettings
from crossward.evaluation.shapes import CohortCounts, ComparatorFacts, FitNotes
from crossward.fitting.held_out import WITHOUT
from crossward.metrics.scores import scored_once
from crossward.outcomes.base import Outcome
from crossward.outcomes.risks import Risk


def summarise(
    cohort: Cohort,
    predictions: pl.DataFrame,
    fits: list[Any],
    comparators: dict[str, Compared],
    settings: EvaluationSettings,
    seed: int,
) -> Results:
    assessed = assess(predictions, cohort.judged, cohort.outcome, settings, seed)
    sites = assessed.cohort["sites"]
    counted = [name for name, site in sites.items() if site["counted"]]
    unseen = set(predictions["site"].filter(predictions["split"] == "external").unique())
    tested = [name for name in counted if name in unseen] or counted
    maps: dict[str, Any] = {}
    for fit in fits:
        fit.pop("ratios", None)  # only the saved model's are reported
        if found := fit.pop("map", None):
            maps.setdefault(
                fit["method"], found | {"held_out": fit["held_out"], "seed": fit["seed"]}
            )
    return Results(
        assessed,
        fingerprint=cohort.fingerprint,
        characteristics=characteristics(cohort),
        comparators={name: _facts(own, cohort) for name, own in comparators.items()},
        cohort=_cohort(cohort) | assessed.cohort,
        best_possible=_best_possible(
            [cohort.labelled.filter(site=name) for name in tested], cohort.outcome
        ),
        modalities={
            "coverage": modality_coverage(cohort.sample),
            "adds": contributions(
                predictions,
                comparators,
                cohort.outcome,
                counted,
                seed,
            ),
        },
        probes=_mean_probes(fits),
        maps=maps,
        fits=fits,
    )


def _facts(comparator: Compared, cohort: Cohort) -> ComparatorFacts:
    is_labelled = cohort.examples.rows["label"].is_not_null().to_numpy()
    shares = (
        shown_share(int(rows[is_labelled].sum()), int(is_labelled.sum()))
        for rows in comparator.absent.values()
    )
    return ComparatorFacts(
        is_risk=comparator.is_risk,
        absent={n: s or 0.0 for n, s in zip(comparator.absent, shares, strict=True)},
    )


def _cohort(cohort: Cohort) -> CohortCounts:
    """A hidden count could be had by subtraction, so then the totals around it are rounded."""
    sizes = cohort.labelled["site"].value_counts()["count"]
    hides = None in map(shown, [*sizes, *(step.excluded for step in cohort.flow)])

    def total(count: int) -> int:
        return round(count, -1) if hides else count

    return {
        "rounded": hides,
        "fold_of": dict(cohort.sites.select("site", "fold").rows()),
        "repeated": cohort.is_repeated,
        "candidates": total(cohort.candidates),
        "flow": [
            {
                "reason": step.reason,
                "excluded": shown(step.excluded),
                "remaining": total(step.remaining),
                "by_site": by_site(step.by_site),
            }
            for step in cohort.flow
        ],
    }


def _best_possible(sites: list[pl.DataFrame], outcome: Outcome) -> dict[str, float] | None:
    """The scores of the true risks, which only a simulation knows."""
    if (
        not sites
        or not isinstance(outcome, Risk)
        or any(rows["true_risk"].has_nulls() for rows in sites)
    ):
        return None
    samples = (outcome.sample(rows, rows["true_risk"].to_numpy()) for rows in sites)
    scores = [scored_once(outcome.scorer, *outcome.scored(sample)) for sample in samples]
    return {name: float(np.mean([site[name] for site in scores])) for name in scores[0]}


def _mean_probes(fits: list[FitNotes]) -> dict[str, dict[str, float]]:
    probes = [{"method": fit["method"], **probe} for fit in fits if (probe := fit.get("probe"))]
    if not probes:
        return {}
    means = pl.DataFrame(probes).drop("rows").group_by("method", maintain_order=True).mean()
    return {row.pop("method"): row for row in means.to_dicts()}


def modality_coverage(examples: Examples) -> dict[str, dict[str, float | None]]:
    """The share of each site's rows that have each modality."""
    if examples.recordings.is_empty():
        return {}
    having = pl.Series(examples.timeline.counts(*stamps(examples.events)) > 0).arg_true()
    owners = {RECORD: having} if len(having) else {}
    owners |= {
        name: own["row"]
        for (name,), own in sorted(
            examples.recordings.partition_by("modality", as_dict=True).items()
        )
    }
    rows = examples.rows.with_row_index("row").drop_nulls("label")
    coverage = {}
    for name, having in owners.items():
        counts = (
            rows.group_by("site")
            .agg(pl.col("row").is_in(having.implode()).sum(), pl.len())
            .sort("site")
        )
        coverage[name] = {
            site: shown_share(count, total) for site, count, total in counts.iter_rows()
        }
    return coverage


def contributions(
    predictions: pl.DataFrame,
    comparators: Collection[str],
    outcome: Outcome,
    counted: list[str],
    seed: int,
) -> dict[str, Any]:
    """For each method, the paired change in the main score when one modality is hidden from it."""
    hidden: dict[str, dict[str, pl.Expr]] = defaultdict(dict)
    for name in (name for name in predictions.columns if name.startswith(WITHOUT)):
        modality, _, column = name.rpartition("\n")
        # A fit that never knew a modality loses nothing by its absence.
        hidden[modality][column] = pl.coalesce(name, column)
    if not hidden:
        return {}
    predictions = predictions.remove(pl.col("method").is_in(list(comparators)))
    split = "external" if (predictions["split"] == "external").any() else "internal"
    found: dict[str, Any] = {}
    for (method,), rows in predictions.filter(split=split).group_by("method", maintain_order=True):
        variants = [rows.with_columns(method=pl.lit(name), **own) for name, own in hidden.items()]
        pairs = Bootstrap(pl.concat([rows, *variants]), outcome, counted, seed).differences()
        found[method] = {
            pair["second"].removeprefix(WITHOUT): pair[measure_of(outcome.kind).key]
            for pair in pairs
            if pair["first"] == method
        }
    return found
