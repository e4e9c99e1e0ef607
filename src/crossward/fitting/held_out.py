"""One fold: what its fits may see, then a fit's risks for the rest, its probe and its map."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypedDict

import numpy as np
import polars as pl

from crossward.cohort.examples import LABELLED, RECORD, Examples
from crossward.cohort.folds import Fold
from crossward.cohort.groups import merge_environments
from crossward.fitting.ensembles import Fit
from crossward.metrics.embeddings import density, principal_plane, probe
from crossward.outcomes.base import Outcome

MOST_SITES_MAPPED = 8
WITHOUT = "without "


class HeldOut(TypedDict):
    risks: dict[str, list[float]]  # the outcome's columns, and the same WITHOUT each modality
    notes: dict[str, Any]


@dataclass(frozen=True)
class FoldView:
    """With no `fold`, a fit may see everything."""

    examples: Examples
    fold: Fold | None

    @property
    def held_out(self) -> str | None:
        return self.fold.held_out if self.fold else None

    @cached_property
    def visible(self) -> Examples:
        if self.fold:
            return self.fold.known(self.examples.filter(self.fold.for_fitting)).suited()
        # The saved model is not tested, so the internal test rows join its training.
        part = pl.col("part").replace("test", "training")
        return self.examples.with_rows(self.examples.rows.with_columns(part)).suited()

    @cached_property
    def untrained(self) -> Examples:
        assert self.fold
        kept_back = self.fold.seen & (pl.col("part") != "training")
        return self.examples.filter(LABELLED & (kept_back | self.fold.external))

    @cached_property
    def tested(self) -> Examples:
        assert self.fold
        return self.untrained.subset(self.fold.tested)


def score_fold(fit: Fit, view: FoldView, batch_size: int, *, is_probed: bool) -> HeldOut:
    assert view.fold
    fold, predictor, notes = view.fold, fit.predictor.counted, dict(fit.notes)
    # Only an embedding needs the validation rows.
    unseen = view.untrained if is_probed else view.tested
    logits, h = predictor.predict(unseen)
    outcome = fit.features.outcome
    rows = unseen.rows.with_columns(tested=fold.tested, external=fold.external)
    if h is not None and is_probed:
        merged = merge_environments(
            view.visible.rows.filter(LABELLED, part="training"), outcome, batch_size
        )
        environment = rows["environment"].replace_strict(merged, default=-1).to_numpy()
        known = (environment >= 0) & ~rows["external"].to_numpy()
        given = h[known], environment[known], rows["subject"].to_numpy()[known]
        # Where the penalties faded, two methods have the same network.
        key = "probed", hashlib.sha256(h.tobytes()).digest()
        notes |= unseen.remembered(
            key, lambda: {"probe": probe(*given), "map": _map(h, rows, outcome)}
        )
    tested = rows["tested"].to_numpy()
    vocabulary = fit.features.vocabulary
    names = [*([RECORD] if vocabulary.codes else []), *vocabulary.modalities]
    risks = defaultdict(
        list, {n: own.tolist() for n, own in outcome.columns(logits[tested]).items()}
    )
    for part in view.tested.parts() if len(names) > 1 else ():
        for name in names:
            for column, own in outcome.columns(
                predictor.predict(part.without(name)).logits
            ).items():
                risks[f"{WITHOUT}{name}\n{column}"] += own.tolist()
    return {"risks": risks, "notes": notes}


def _map(h: np.ndarray, rows: pl.DataFrame, outcome: Outcome) -> dict[str, Any]:
    rows = rows.with_columns(stratum=outcome.stratum(rows["label"]))
    plane, subject = principal_plane(h), rows["subject"].to_numpy()
    sizes = rows.group_by("site").agg(pl.len(), pl.col("external").any())
    # Unseen sites come first, but leave half of the places for known ones.
    has_place = ~pl.col("external") | (pl.int_range(pl.len()) < MOST_SITES_MAPPED // 2)
    in_order = sizes.sort("external", "len", "site", descending=True)
    largest = in_order.filter(has_place).head(MOST_SITES_MAPPED)

    def densities(column: str, names: dict[Any, str]) -> dict[str, Any]:
        masks = {name: (rows[column] == value).to_numpy() for value, name in names.items()}
        grids = {name: density(plane[mask], subject[mask]) for name, mask in masks.items()}
        return {name: grid for name, grid in grids.items() if grid}

    return {
        "by_site": densities("site", {name: name for name in largest["site"].sort()}),
        "by_outcome": densities("stratum", dict(enumerate(outcome.stratum_names))),
    }
