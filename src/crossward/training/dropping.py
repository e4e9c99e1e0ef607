"""Dropping and blurring inputs at random, so that no one of them becomes indispensable."""

from dataclasses import replace

import torch
from torch import Tensor

from crossward.networks.batch import Tokens


def row_code_pairs(tokens: Tokens) -> tuple[Tensor, Tensor]:
    """The code of each (row, code) pair, and the pair of each token. Tokens are sorted by both."""
    opens = torch.ones_like(tokens.code, dtype=torch.bool)
    opens[1:] = (tokens.code.diff() != 0) | (tokens.row.diff() != 0)
    return tokens.code[opens], opens.cumsum(0) - 1


def drop_at_random(tokens: Tokens, token_rate: float, code_rate: float) -> Tokens:
    codes, pair = row_code_pairs(tokens)
    code_kept = torch.rand(len(codes)) >= code_rate
    return tokens.where(code_kept[pair] & (torch.rand(len(pair)) >= token_rate))


def jitter(tokens: Tokens, spread: float) -> Tokens:
    """Normal noise on each token's values and on its log count."""
    values, count = spread * torch.randn(2, len(tokens.code))
    return replace(tokens, values=tokens.values + values[:, None], count=tokens.count + count)
