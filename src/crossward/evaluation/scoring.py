"""From predictions to scores by site, their means, and paired differences."""

import itertools
import zlib
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import polars as pl

from crossward.evaluation.shapes import Difference, Loss, MethodScores, Scores
from crossward.machine import threads_for
from crossward.metrics.bootstrap import RESAMPLES, interval, resample_scores
from crossward.metrics.concordance import small_sample_interval
from crossward.outcomes.base import Outcome
from crossward.settings import MIN_CELL_COUNT, SMALL_SAMPLE

SPLITS = ("internal", "external")
MOST_THREADS = 4


class Bootstrap:
    """Scores are taken within a site, since a pooled one rewards recognising the site.

    A site's score is the mean over seeds and, internally, over the fits that trained on it.
    """

    def __init__(
        self, predictions: pl.DataFrame, outcome: Outcome, counted: list[str], seed: int
    ) -> None:
        self.outcome, self._seed = outcome, seed
        self.methods = predictions["method"].unique(maintain_order=True).to_list()
        self.rows = predictions.partition_by("split", "site", as_dict=True)
        self._sizes = {
            key: outcome.effective_size(rows) * outcome.is_followed(rows)
            for key, rows in self.rows.items()
        }
        self.sites = {
            split: [site for site in counted if (split, site) in self.rows] for split in SPLITS
        }
        # (method, split, site) to seeds x scores x (estimate, resamples)
        self.replicates: dict[tuple[str, str, str], np.ndarray] = {}
        self.floors: dict[tuple[str, str, str], float] = {}
        sites = predictions["site"].unique(maintain_order=True)
        with ThreadPoolExecutor(threads_for(min(len(sites), MOST_THREADS))) as threads:
            list(threads.map(self._resample, sites))

    def _resample(self, site: str) -> None:
        rows = pl.concat(self.rows[split, site] for split in SPLITS if (split, site) in self.rows)
        random = np.random.default_rng([self._seed, zlib.crc32(site.encode())])
        fits = rows.partition_by("method", "split", "seed", "held_out", as_dict=True)
        outcome = self.outcome
        samples = [outcome.sample(fit) for fit in fits.values()]
        arrays = [
            (fit["subject"].to_numpy(), *outcome.scored(sample))
            for fit, sample in zip(fits.values(), samples, strict=True)
        ]
        replicates = resample_scores(arrays, random, RESAMPLES, outcome.scorer)
        positions: dict[Any, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for position, (method, split, seed, _) in enumerate(fits):
            positions[method, split, site][seed].append(position)
        for key, by_seed in positions.items():
            self.replicates[key] = np.stack([replicates[p].mean(0) for p in by_seed.values()])
            floors = [outcome.floor(samples[i]) for p in by_seed.values() for i in p]
            self.floors[key] = float(np.mean(floors))

    def mean(self, method: str, split: str) -> np.ndarray | None:
        """The mean over the sites that count, where their scores are defined."""
        if not (sites := self._defined(split)):
            return None
        found = np.stack([self.replicates[method, split, site] for site in sites])
        # Resampling one or two outcomes misses their noise, so such sites are resampled as well.
        tiny = np.array([self._sizes[split, site] < MIN_CELL_COUNT for site in sites])
        if count := tiny.sum():
            draws = np.random.default_rng(self._seed).integers(count, size=(count, 1, 1, RESAMPLES))
            found[tiny, ..., 1:] = np.take_along_axis(found[tiny, ..., 1:], draws, axis=0)
        return self.outcome.mean_scores(found)

    def by_method(self, losses: dict[str, Loss]) -> dict[str, MethodScores]:
        return {
            method: self._describe_method(method, losses.get(method)) for method in self.methods
        }

    def differences(self) -> list[Difference]:
        """First less second, for each pair of methods."""
        found = []
        for (first, second), split in itertools.product(
            itertools.combinations(self.methods, 2), SPLITS
        ):
            a, b = self.mean(first, split), self.mean(second, split)
            if a is not None and b is not None:
                scores = self._describe(a - b, self._is_precise(split))
                found.append(Difference(first=first, second=second, split=split, **scores))
        return found

    def losses(self) -> dict[str, Loss]:
        """Internal less external, by method. It is paired only if both have the same rows."""
        found = {}
        for method in self.methods:
            known, unseen = (self.mean(method, split) for split in SPLITS)
            if known is not None and unseen is not None:
                precise = self._is_precise("internal")
                loss = self._describe(known - unseen, precise) | {
                    "sites": self._defined("internal")
                }
                found[method] = Loss(
                    **loss,
                    known=self._describe(known, precise),
                    unseen=self._describe(unseen, precise),
                )
        return found

    def _defined(self, split: str) -> list[str]:
        return [site for site in self.sites[split] if self._sizes[split, site]]

    def _is_precise(self, split: str) -> bool:
        return sum(self._sizes[split, site] for site in self._defined(split)) >= SMALL_SAMPLE

    def _describe_method(self, method: str, loss: Loss | None) -> MethodScores:
        described = MethodScores(sites=defaultdict(dict), internal=None, external=None, loss=loss)
        for split in SPLITS:
            if (mean := self.mean(method, split)) is not None:
                sites, scores = self._defined(split), self._describe(mean, self._is_precise(split))
                floor = float(np.mean([self.floors[method, split, site] for site in sites]))
                self._widen(scores, [self.rows[split, site] for site in sites])
                described[split] = scores | {"ece_floor": floor, "sites": sites}
        for (split, site), rows in sorted(self.rows.items()):
            described["sites"][site][split] = self._describe_site(method, split, site, rows)
        return described

    def _describe_site(self, method: str, split: str, site: str, rows: pl.DataFrame) -> Scores:
        key = (method, split, site)
        own = rows.filter(method=method)
        # Several fits score the same patients, who must count once in an interval.
        first = own.filter(seed=own["seed"][0], held_out=own["held_out"][0])
        enough = self.outcome.effective_size(first) >= MIN_CELL_COUNT
        # On a handful of patients, a score gives away their risks and outcomes.
        is_shown = first["subject"].n_unique() >= MIN_CELL_COUNT and self.outcome.is_followed(first)
        shown, enough = 1.0 if is_shown else np.nan, enough and is_shown
        described = self._describe(shown * self.replicates[key], enough)
        if enough:
            self._widen(described, [first])
        return described | {"ece_floor": shown * self.floors[key]}

    def _widen(self, scores: Scores, sites: list[pl.DataFrame]) -> None:
        """With few outcomes the bootstrap is too narrow, and has no width at all at an AUROC of 1."""
        counts = np.sum([self.outcome.subjects_by_stratum(rows) for rows in sites], axis=0)
        for name in ("auroc", "concordance", "harrell") if min(counts) < SMALL_SAMPLE else ():
            own: Any = scores.get(name)
            if own:
                ends = [*small_sample_interval(own["value"], *counts), own["low"], own["high"]]
                ends = [end for end in ends if end is not None]
                own["low"], own["high"] = min(ends), max(ends)

    def _describe(self, replicates: np.ndarray, with_interval: bool) -> Scores:
        described: Any = {}
        for name, by_seed in zip(self.outcome.scorer.names, replicates.swapaxes(0, 1), strict=True):
            estimate: dict[str, Any] = interval(by_seed.mean(0))
            if not with_interval:
                estimate |= {"low": None, "high": None}
            spread = float(by_seed[:, 0].std(ddof=1)) if len(by_seed) > 1 else None
            described[name] = estimate | {"by_seed": by_seed[:, 0].tolist(), "seed_sd": spread}
        return described


def loss_at_unseen_sites(
    predictions: pl.DataFrame, outcome: Outcome, counted: list[str], seed: int
) -> dict[str, Loss]:
    """By method. It is empty if no patient was scored both with their site known and unseen."""
    if predictions["split"].n_unique() < len(SPLITS):
        return {}
    return Bootstrap(_same_patients(predictions), outcome, counted, seed).losses()


def _same_patients(predictions: pl.DataFrame) -> pl.DataFrame:
    """The rows that every fit scored at their site, where both kinds of fit scored that site."""
    row = ["site", "subject", *{"stay_id", "prediction_time"} & {*predictions.columns}]
    scored = predictions.select(*row, "split", "held_out").unique()
    fits = pl.struct("split", "held_out").n_unique().over("site")
    common = scored.filter(
        pl.len().over(row) == fits, pl.col("split").n_unique().over("site") == len(SPLITS)
    )
    return predictions.join(common, on=row, how="semi", nulls_equal=True, maintain_order="left")
