"""Random changes to a training batch: dropped inputs, jitter, and the look of another device."""

import math
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from crossward.nn.batch import Batch, Pieces, Tokens
from crossward.nn.settings import BANDS, TrainingSettings
from crossward.nn.table import Table

RIPPLES = 3
B = TypeVar("B", Batch, Table)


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


def regularised(batch: B, settings: TrainingSettings) -> B:
    """A recording's summaries are dropped and jittered as the record's codes are."""
    if isinstance(batch, Table):
        return _regularised_table(batch, settings)

    def of_summaries(pieces: Pieces) -> Pieces:
        if (x := pieces.summary) is None:
            return pieces
        x = x + settings.jitter * torch.randn_like(x)
        return replace(pieces, summary=x * (torch.rand_like(x) >= settings.drop_codes))

    batch = batch.changed(
        lambda own: jitter(
            drop_at_random(own, settings.drop_tokens, settings.drop_codes), settings.jitter
        )
    )
    return replace(
        batch, pieces={number: of_summaries(own) for number, own in batch.pieces.items()}
    )


def _regularised_table(table: Table, settings: TrainingSettings) -> Table:
    """Here a code has one token, so either chance drops it."""
    kept = table.drawn(normal=False) < (1 - settings.drop_tokens) * (1 - settings.drop_codes)
    table = replace(
        table, there=table.there * kept, count=table.count.add(table.drawn(), alpha=settings.jitter)
    )
    return table.shifted(settings.jitter * table.drawn())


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
    return Batch(
        tokens, {n: pieces for n, pieces in kept.items() if len(pieces.row)}, batch.history
    )


def as_another_device(pieces: Pieces, strength: float) -> Pieces:
    """Words have no device, and a frozen embedding is computed only once."""
    change = {"wave": _wave, "spectrogram": _spectrogram, "image": _image}.get(pieces.form)
    return replace(pieces, data=change(pieces.data, strength)) if change else pieces


def _log_response(pieces: int, position: Tensor, strength: float) -> Tensor:
    """A gain and a smooth frequency response for each piece, at positions from 0 to 1."""
    shapes = torch.cos(math.pi * torch.arange(RIPPLES + 1).unsqueeze(1) * position)
    return (0.2 * strength * torch.randn(pieces, RIPPLES + 1) @ shapes).unsqueeze(1)


def _wave(x: Tensor, strength: float) -> Tensor:
    # The level is physiology, as in a blood pressure, so only the swings around it change.
    level = x.nanmean(2, keepdim=True)
    spectrum = torch.fft.rfft((x - level).nan_to_num(0.0))
    position = torch.arange(spectrum.shape[2]).log1p() / math.log(spectrum.shape[2])
    swings = torch.fft.irfft(spectrum * _log_response(len(x), position, strength).exp(), x.shape[2])
    noise = 0.2 * strength * torch.rand(len(x), 1, 1) * torch.randn(x.shape)
    return torch.where(x.isnan(), x, level + swings + noise)


def _spectrogram(x: Tensor, strength: float) -> Tensor:
    """The same three changes, on log amplitudes."""
    position = torch.linspace(0, 1, BANDS).repeat(x.shape[1] // BANDS)
    x = x + 2 * _log_response(len(x), position, strength).transpose(1, 2)
    # Noise of its own colour, from just under each band's usual level to far below it.
    under = 3 * torch.rand(len(x), 1, 1) + _log_response(len(x), position, 2).transpose(1, 2)
    noise = x.nanmean(2, keepdim=True) - under + math.log(strength) + 0.4 * torch.randn(x.shape)
    return torch.logaddexp(2 * x, 2 * noise) / 2


def _image(x: Tensor, strength: float) -> Tensor:
    """Contrast, brightness and gamma, and for half of the pieces a lower resolution."""
    contrast, brightness, gamma = strength * torch.randn(3, len(x), 1, 1, 1)
    x = (
        (x ** (0.2 * gamma).exp() - 0.5) * (0.15 * contrast).exp() + 0.5 + 0.05 * brightness
    ).clamp(0, 1)
    size = max(8, round(x.shape[2] / (1 + 2 * strength * float(torch.rand(())))))
    coarse = functional.interpolate(
        functional.adaptive_avg_pool2d(x, size), x.shape[2:], mode="bilinear"
    )
    return torch.where(torch.rand(len(x), 1, 1, 1) < 0.5, coarse, x)
