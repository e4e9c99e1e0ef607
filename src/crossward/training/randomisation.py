"""Practice randomisation: drown each input in noise as large as its spread between environments."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from crossward.networks.batch import Tokens
from crossward.training.dropping import row_code_pairs

MOST_DROPPED = 0.5


@dataclass(frozen=True)
class PracticeNoise:
    """For each code, the standard deviation of the noise on its values, count and presence."""

    values: Tensor
    count: Tensor
    presence: Tensor

    @classmethod
    def measure(
        cls, tokens: Tokens, codes: int, label: Tensor, environment: Tensor, strength: float
    ) -> "PracticeNoise":
        groups = 2 * (int(environment.max()) + 1)
        group = 2 * environment + label.long()
        pair_code, pair = row_code_pairs(tokens)
        pair_group = torch.zeros_like(pair_code).scatter_(0, pair, group[tokens.row])
        cell = pair_code * groups + pair_group

        def total(x: Tensor) -> Tensor:
            return torch.bincount(cell, x.double(), codes * groups).view(codes, -1, 2)

        def spread_of(x: Tensor) -> Tensor:
            mean = torch.bincount(pair, x) / torch.bincount(pair)
            return _spread(measured, total(mean), total(mean.square()))

        measured = total(torch.ones(len(cell)))
        rows = torch.bincount(group, minlength=groups).view(1, -1, 2).expand_as(measured)
        return cls(
            values=strength * spread_of(tokens.values.mean(1)),
            count=strength * spread_of(tokens.count),
            presence=strength * _spread(rows, measured, measured),
        )

    def __call__(self, tokens: Tokens) -> Tokens:
        """One draw for each stay and code, as a site's habit moves all of a code's tokens alike."""
        codes, pair = row_code_pairs(tokens)
        offset = (torch.randn(len(codes)) * self.values[codes])[pair]
        more = (torch.randn(len(codes)) * self.count[codes])[pair]
        kept = torch.rand(len(codes)) >= self.presence[codes].clamp(max=MOST_DROPPED)
        noisy = replace(tokens, values=tokens.values + offset[:, None], count=tokens.count + more)
        return noisy.where(kept[pair])


def _spread(n: Tensor, sums: Tensor, squares: Tensor) -> Tensor:
    """From sums by code, environment and class: how an input's level and its link differ.

    The level is its mean among stays without the outcome. The link is the gap between classes.
    """
    mean = sums / n.clamp(min=1)
    within = (squares - sums * mean).sum((1, 2)) / (n - 1).clamp(min=0).sum((1, 2)).clamp(min=1)
    noise = within.clamp(min=0)[:, None, None] / n.clamp(min=1)
    level = _excess_variance(mean[..., 0], noise[..., 0], n[..., 0] > 1)
    link = _excess_variance(mean[..., 1] - mean[..., 0], noise.sum(2), (n > 1).all(2))
    return (level + link).sqrt().float()


def _excess_variance(estimate: Tensor, noise: Tensor, seen: Tensor) -> Tensor:
    """The variance between environments, less what sampling alone would give."""
    count = seen.sum(1).clamp(min=1)
    centre = (estimate * seen).sum(1) / count
    between = ((estimate - centre[:, None]).square() * seen).sum(1) / (count - 1).clamp(min=1)
    return (between - (noise * seen).sum(1) / count).clamp(min=0)
