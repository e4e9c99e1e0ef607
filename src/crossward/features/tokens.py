"""The two ways of making tokens: one an event, or one a code and time window."""

import logging
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch

from crossward.cohort.examples import Examples
from crossward.features.summaries import SUMMARIES, code_summaries, summarise
from crossward.features.vocabulary import Vocabulary
from crossward.networks.batch import Tokens, TokenSpace
from crossward.networks.settings import NetworkSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tokeniser:
    vocabulary: Vocabulary
    settings: NetworkSettings
    window_edges: list[float]  # hours before the prediction; windows hold equal numbers of events

    @classmethod
    def fit(
        cls, examples: Examples, vocabulary: Vocabulary, settings: NetworkSettings
    ) -> "Tokeniser":
        if settings.windows == 1 or not len(
            hours := examples.sample().inputs["hours"].drop_nulls().to_numpy()
        ):
            return cls(vocabulary, settings, [])
        edges = np.quantile(hours, np.arange(1, settings.windows) / settings.windows)
        return cls(vocabulary, settings, np.unique(edges).tolist())

    @property
    def space(self) -> TokenSpace:
        summaries = len(SUMMARIES) if self.settings.tokens == "window" else 1
        return TokenSpace(len(self.vocabulary.codes), len(self.vocabulary.scales), summaries)

    @property
    def age(self) -> pl.Expr:
        """Recent times get the finer scale. The small start tells an event from a static input."""
        return (1e-3 + pl.col("hours").log1p() / np.log1p(self.vocabulary.span)).clip(0, 1)

    def __call__(self, examples: Examples) -> Tokens:
        values = list(SUMMARIES)
        if self.settings.tokens == "event":
            table, values = self.vocabulary.encode(examples), ["value"]
            table = table.sort("row", "code", maintain_order=True).with_columns(count=1)
        elif self.window_edges:
            table = self.vocabulary.encode(examples)
            window = np.searchsorted(self.window_edges, table["hours"].fill_null(0).to_numpy())
            table = summarise(
                table.with_columns(window=window), ["row", "code", "window"], self.vocabulary.span
            )
        else:
            table = code_summaries(examples, self.vocabulary)
        table = self._most_recent(table)

        def tensor(columns: pl.Expr, dtype: type[pl.DataType]) -> torch.Tensor:
            selected = table.select(columns.fill_null(0).cast(dtype))
            return torch.from_numpy(selected.to_numpy(order="c", writable=True))

        return Tokens(
            rows=len(examples),
            row=tensor(pl.col("row"), pl.Int64).squeeze(1),
            code=tensor(pl.col("code"), pl.Int64).squeeze(1),
            values=tensor(pl.col(values), pl.Float32),
            count=tensor(pl.col("count").log(), pl.Float32).squeeze(1),
            age=tensor(self.age, pl.Float32).squeeze(1),
            presence=torch.ones(1).expand(table.height),
        )

    def _most_recent(self, table: pl.DataFrame) -> pl.DataFrame:
        most = self.settings.max_tokens
        too_long = int((np.bincount(table["row"].to_numpy()) > most).sum())
        if not too_long:
            return table
        log.warning(
            f"{too_long:,} stays have more than {most:,} tokens, so their oldest are left out. "
            "Raise network.max_tokens to keep them."
        )
        return table.filter(pl.col("hours").fill_null(-1).rank("ordinal").over("row") <= most)
