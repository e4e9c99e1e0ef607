"""Masked pretraining: hide some tokens, and reconstruct their codes and values from the rest."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from crossward.networks.batch import Tokens, TokenSpace
from crossward.networks.embedding import TIME_PIECES, piecewise_linear
from crossward.networks.network import Network


class MaskedReconstruction(nn.Module):
    """The decoder is told a hidden token's time and names its code; told the code, its values."""

    def __init__(self, space: TokenSpace, width: int, hide: float) -> None:
        super().__init__()
        self.space, self.hide = space, hide
        self.state = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.time = nn.Linear(TIME_PIECES, width, bias=False)
        self.name_code = nn.Linear(width, space.codes)
        self.values = nn.Parameter(torch.zeros(space.numeric, space.summaries, width))

    def forward(self, network: Network, tokens: Tokens) -> dict[str, Tensor]:
        hide = torch.rand(len(tokens.code)) < self.hide
        hidden = tokens.where(hide)
        state = self.state(network.encode(tokens.where(~hide))).index_select(0, hidden.row)
        x = functional.gelu(state + self.time(piecewise_linear(hidden.age, 0, 1, TIME_PIECES)))
        numeric = (hidden.code < self.space.numeric).nonzero().squeeze(1)
        weights = self.values.index_select(0, hidden.code[numeric])
        guess = (weights * x.index_select(0, numeric).unsqueeze(1)).sum(2)
        return {
            "code": _mean(
                functional.cross_entropy(self.name_code(x), hidden.code, reduction="none")
            ),
            "value": _mean((guess - hidden.values[numeric]).square()),
        }

    def blind_losses(self, training: Tokens, unseen: Tokens) -> dict[str, float]:
        """The losses of a predictor that knows the time but ignores the stay's other tokens."""
        codes = self.space.codes

        def cell(tokens: Tokens) -> Tensor:
            stretch = (tokens.age * TIME_PIECES).ceil().long()  # static inputs get their own
            return stretch * codes + tokens.code

        cells = (TIME_PIECES + 1) * codes
        counts = torch.bincount(cell(training), minlength=cells).float()
        smoothed = counts.view(-1, codes) + 0.5
        log_share = (smoothed / smoothed.sum(1, keepdim=True)).log().flatten()
        sums = torch.zeros(cells, self.space.summaries).index_add(
            0, cell(training), training.values
        )
        errors = (sums / (counts + 1).unsqueeze(1))[cell(unseen)] - unseen.values
        return {
            "code": float(_mean(-log_share[cell(unseen)])),
            "value": float(_mean(errors[unseen.code < self.space.numeric].square())),
        }


def _mean(losses: Tensor) -> Tensor:
    """Zero when nothing was hidden."""
    return losses.sum() / max(losses.numel(), 1)
