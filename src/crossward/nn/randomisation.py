"""Practice randomisation: drown an input in noise if its link to the outcome is a local habit."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from crossward.metrics.heterogeneity import Differences
from crossward.nn.augmentation import row_code_pairs
from crossward.nn.batch import Pieces, Tokens
from crossward.nn.table import Table

# Only what is beyond this many times the heterogeneity that chance would give counts.
CAUTION = 2.0
SHARED = 2.0  # a link counts as half shared when its mean is this many times its spread


@dataclass(frozen=True)
class PracticeNoise:
    """For each code, the SD of the noise on its values, and on whether and how often it is measured."""

    values: Tensor
    amount: Tensor
    habits: Tensor  # the codes whose noise is larger than the differences between patients
    summaries: dict[int, Tensor] = field(default_factory=dict)  # the SDs for each modality's

    def on_pieces(self, number: int, pieces: Pieces) -> Pieces:
        if pieces.summary is None or number not in self.summaries:
            return pieces
        noise = self.summaries[number] * torch.randn_like(pieces.summary)
        return replace(pieces, summary=pieces.summary + noise)

    def to(self, device: torch.device) -> "PracticeNoise":
        summaries = {number: own.to(device) for number, own in self.summaries.items()}
        return PracticeNoise(
            self.values.to(device), self.amount.to(device), self.habits.to(device), summaries
        )

    @cached_property
    def _moves_values(self) -> bool:
        return bool(self.values.any())

    def on_table(self, table: Table) -> Table:
        amount, values = (own.to(table.there.dtype)[:, None] for own in (self.amount, self.values))
        presence, count = (
            own.addcmul(amount, table.drawn()) for own in (table.presence, table.count)
        )
        table = replace(table, presence=presence, count=count)
        return table.shifted(values * table.drawn()) if self._moves_values else table

    def __call__(self, tokens: Tokens) -> Tokens:
        """One draw for each stay and code, as a site's habit moves all of a code's tokens alike."""
        codes, pair = row_code_pairs(tokens)
        present, more = (torch.randn(2, len(codes)) * self.amount[codes]).index_select(1, pair)
        noisy = replace(tokens, presence=tokens.presence + present, count=tokens.count + more)
        if self._moves_values:
            offset = (torch.randn(len(codes)) * self.values[codes])[pair]
            noisy = replace(noisy, values=tokens.values + offset[:, None])
        if len(codes) == len(pair):
            return noisy
        # Where a code has several tokens, their number tells its count too.
        kept = torch.where(self.habits[codes], torch.rand(len(codes)).square(), 1)
        return noisy.where(torch.rand(len(pair)) < kept[pair])


def instability(link: Differences) -> np.ndarray:
    """For each code, the spread of its link to the outcome between environments.

    A link that is far from zero everywhere is a habit that all sites share, or no habit at all, so
    its spread counts for less.
    """
    spread = link.spread(CAUTION)
    return spread**3 / (spread**2 + (link.mean / SHARED) ** 2).clip(1e-12)
