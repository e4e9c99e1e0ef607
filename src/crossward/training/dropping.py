"""Dropping and blurring inputs at random, so that no one of them becomes indispensable."""

from dataclasses import replace

import torch
from torch import Tensor

from crossward.networks.batch import Batch, Tokens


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


def drop_modalities(batch: Batch, rate: float) -> Batch:
    """Which modalities a stay has is itself practice. Every stay keeps at least one."""
    if not batch.pieces:
        return batch
    owners = [batch.tokens.row, *(pieces.row for pieces in batch.pieces.values())]
    has = torch.stack([torch.bincount(row, minlength=batch.rows) > 0 for row in owners])
    luck = torch.rand(has.shape) * has
    record, *others = (luck >= rate) | (luck == luck.amax(0))
    kept = {
        n: p.where(keep[p.row]) for (n, p), keep in zip(batch.pieces.items(), others, strict=True)
    }
    tokens = batch.tokens.where(record[batch.tokens.row])
    return Batch(tokens, {number: pieces for number, pieces in kept.items() if len(pieces.row)})
