"""One fit: train without a site, then predict it, and probe and map the embedding."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from crossward.cohort.examples import RECORD, Examples
from crossward.experiment.folds import Fold
from crossward.features.environments import merge_environments
from crossward.methods.fitted import fit_method
from crossward.methods.settings import MethodSettings
from crossward.metrics.density import density, principal_plane
from crossward.metrics.probes import probe

MOST_SITES_MAPPED = 8
LABELLED = pl.col("label").is_not_null()


def scored_rows(fold: Fold) -> pl.Expr:
    """The rows that a fit's risks are for."""
    return LABELLED & (fold.internal | fold.external)


def run_fit(
    method: str,
    examples: Examples,
    fold: Fold,
    settings: MethodSettings,
    seed: int,
    progress: Callable[[float], None],
) -> dict[str, Any]:
    visible = examples.filter(fold.for_fitting)
    fitted, notes = fit_method(method, visible, settings, seed, progress)
    untrained = fold.seen & (pl.col("part") != "training")
    unseen = examples.filter(LABELLED & (untrained | fold.external))
    risk, h = fitted.predict(unseen)
    rows = unseen.rows.with_columns(tested=scored_rows(fold), external=fold.external)
    if h is not None:
        training = visible.rows.filter(LABELLED, part="training")
        merged = merge_environments(training, settings.training.batch_size)
        environment = rows["environment"].replace_strict(merged, default=-1).to_numpy()
        known = (environment >= 0) & ~rows["external"].to_numpy()
        notes["probe"] = probe(h[known], environment[known], rows["subject"].to_numpy()[known])
        notes["map"] = _map(h, rows)
    tested = rows["tested"].to_numpy()
    vocabulary = fitted.features.vocabulary
    names = [*([RECORD] if vocabulary.codes else []), *vocabulary.modalities]
    without = {
        f"without {name}": fitted.predict(unseen.without(name))[0][tested].tolist()
        for name in (names if len(names) > 1 else [])
    }
    return {"risks": {"risk": risk[tested].tolist(), **without}, "notes": notes}


def _map(h: np.ndarray, rows: pl.DataFrame) -> dict[str, Any]:
    plane, subject = principal_plane(h), rows["subject"].to_numpy()
    sizes = rows.group_by("fold").agg(pl.len(), pl.col("external").any())
    largest = sizes.sort("external", "len", "fold", descending=True).head(MOST_SITES_MAPPED)

    def densities(column: str, names: dict[Any, str]) -> dict[str, Any]:
        masks = {name: (rows[column] == value).to_numpy() for value, name in names.items()}
        grids = {name: density(plane[mask], subject[mask]) for name, mask in masks.items()}
        return {name: grid for name, grid in grids.items() if grid}

    return {
        "by_site": densities("fold", {name: name for name in largest["fold"].sort()}),
        "by_outcome": densities("label", {0: "No outcome", 1: "Outcome"}),
    }
