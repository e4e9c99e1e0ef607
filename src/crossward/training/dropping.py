"""Dropping tokens and whole codes at random, so that no one input becomes indispensable."""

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
