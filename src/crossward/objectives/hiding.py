"""Hiding parts of a signal, an image or a note, for both kinds of pretraining."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from crossward.networks.batch import Pieces

SPANS, CELLS_ACROSS, WORD_GROUPS = 16, 8, 256


class Hidden(NamedTuple):
    visible: Pieces
    target: Tensor  # pieces x numbers that describe each part
    hidden: Tensor  # which of those numbers are about hidden parts


def hide_parts(pieces: Pieces, share: float) -> Hidden:
    data, n = pieces.data, len(pieces.data)
    if pieces.form == "words":
        hide = (torch.rand(data.shape) < share) & (data >= 0)
        target = (
            torch.zeros(n, WORD_GROUPS)
            .scatter_add_(1, data % WORD_GROUPS, hide.float())
            .clamp(max=1)
        )
        visible, hidden = data.masked_fill(hide, -1), torch.ones_like(target, dtype=torch.bool)
    elif pieces.form == "vectors":
        hidden = torch.rand(data.shape) < share
        visible, target = data.masked_fill(hidden, 0), data
    elif pieces.form == "image":
        target = 4 * (
            functional.adaptive_avg_pool2d(data.mean(1, keepdim=True), CELLS_ACROSS) - 0.5
        )
        hidden = torch.rand(target.shape) < share
        visible = data.masked_fill(functional.interpolate(hidden.float(), data.shape[2:]) > 0, 0.5)
    else:
        target = functional.adaptive_avg_pool1d(
            data.abs() if pieces.form == "wave" else data, SPANS
        )
        spans = torch.rand(n, 1, SPANS) < share
        visible = data.masked_fill(
            functional.interpolate(spans.float(), data.shape[2]) > 0, torch.nan
        )
        target, hidden = target.nan_to_num(0.0), spans & ~target.isnan()
    return Hidden(replace(pieces, data=visible), target.flatten(1), hidden.flatten(1))
