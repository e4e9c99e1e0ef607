"""results.json: every figure in the report, and no row, id or small count."""

import math
from typing import Any

import numpy as np
import polars as pl

from crossward.cohort.build import Cohort
from crossward.cohort.settings import Task
from crossward.experiment.modalities import contributions, modality_coverage
from crossward.experiment.scoring import Scores, rarer_class
from crossward.metrics.scores import score
from crossward.settings import FEW, SMALL

FORMAT_VERSION = 1


def summarise(
    cohort: Cohort, task: Task, predictions: pl.DataFrame, fits: list[dict[str, Any]], seed: int
) -> dict[str, Any]:
    sites = dict(sorted(cohort.labelled.partition_by("fold", as_dict=True).items()))
    counted = [site for (site,), rows in sites.items() if rarer_class(rows) >= FEW]
    scores = Scores(predictions, counted, seed)
    maps: dict[str, Any] = {}
    for fit in fits:
        if found := fit.pop("map", None):
            maps.setdefault(
                fit["method"], found | {"held_out": fit["held_out"], "seed": fit["seed"]}
            )
    return {
        "format_version": FORMAT_VERSION,
        "fingerprint": cohort.fingerprint,
        "outcome": task.outcome,
        "timing": task.timing,
        "cohort": _cohort(cohort)
        | {"sites": {site: _site(rows) for (site,), rows in sites.items()}},
        "scores": scores.by_method(),
        "differences": scores.differences(),
        "best_possible": _best_possible(
            [sites[site,] for site in scores.sites["external"] or counted]
        ),
        "modalities": {
            "coverage": modality_coverage(cohort.examples),
            "adds": contributions(predictions, counted, seed),
        },
        "probes": _mean_probes(fits),
        "maps": maps,
        "fits": fits,
    }


def jsonable(value: Any) -> Any:
    """Plain containers, with an undefined figure as null."""
    if isinstance(value, dict):
        return {key: jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value


def _shown(count: int) -> int | None:
    return None if 0 < count < FEW else count


def _cohort(cohort: Cohort) -> dict[str, Any]:
    """A hidden count could be had by subtraction, so then the totals around it are rounded."""
    sizes = cohort.labelled["fold"].value_counts()["count"]
    hides = None in map(_shown, [*sizes, *(step.excluded for step in cohort.flow)])

    def total(count: int) -> int:
        return round(count, -1) if hides else count

    return {
        "rounded": hides,
        "repeated": cohort.labelled.select("subject", "stay_id").is_duplicated().any(),
        "candidates": total(cohort.candidates),
        "flow": [
            {
                "reason": step.reason,
                "excluded": _shown(step.excluded),
                "remaining": total(step.remaining),
                "by_site": _by_site(step.by_site),
            }
            for step in cohort.flow
        ],
    }


def _by_site(counts: dict[str, int]) -> dict[str, int | None]:
    """A lone hidden count takes the next smallest with it, or the step's total would give it away."""
    hidden = sum(_shown(count) is None for count in counts.values())
    smallest = sorted(counts, key=counts.__getitem__)[: 2 if hidden == 1 else hidden]
    return {site: None if site in smallest else count for site, count in counts.items()}


def _site(rows: pl.DataFrame) -> dict[str, Any]:
    rarer = rarer_class(rows)
    return {
        "members": rows["site"].n_unique(),
        "rows": _shown(rows.height),
        "subjects": _shown(rows["subject"].n_unique()),
        "outcomes": None
        if _shown(rarer) is None or _shown(rows.height) is None
        else int(rows["label"].sum()),
        "small": rarer < SMALL,
        "counted": rarer >= FEW,
    }


def _best_possible(sites: list[pl.DataFrame]) -> dict[str, float] | None:
    """The scores of the true risks, which only a simulation knows."""
    if not sites or any(rows["true_risk"].has_nulls() for rows in sites):
        return None
    scores = [score(rows["label"].to_numpy(), rows["true_risk"].to_numpy()) for rows in sites]
    return {name: float(np.mean([site[name] for site in scores])) for name in scores[0]}


def _mean_probes(fits: list[dict[str, Any]]) -> dict[str, Any]:
    probes = [{"method": fit["method"], **fit["probe"]} for fit in fits if fit.get("probe")]
    if not probes:
        return {}
    means = pl.DataFrame(probes).drop("rows").group_by("method", maintain_order=True).mean()
    return {row.pop("method"): row for row in means.to_dicts()}
