"""Masked pretraining: hide some tokens, and reconstruct their codes and values from the rest."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from crossward.networks.batch import Batch, Tokens, TokenSpace
from crossward.networks.embedding import TIME_PIECES, piecewise_linear
from crossward.networks.network import Network
from crossward.objectives.hiding import hide_parts


class MaskedReconstruction(nn.Module):
    """The decoder is told a hidden token's time and names its code; told the code, its values.

    For each modality, `targets` gives how many numbers describe a piece's parts.
    """

    def __init__(self, space: TokenSpace, width: int, hide: float, targets: dict[int, int]) -> None:
        super().__init__()
        self.space, self.hide = space, hide
        self.state = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.time = nn.Linear(TIME_PIECES, width, bias=False)
        self.name_code = nn.Linear(width, max(space.codes, 1))
        self.values = nn.Parameter(torch.zeros(space.numeric, space.summaries, width))
        self.parts = nn.ModuleDict({str(n): nn.Linear(width, size) for n, size in targets.items()})

    def forward(self, network: Network, batch: Batch) -> dict[str, Tensor]:
        hide = torch.rand(len(batch.tokens.code)) < self.hide
        parts = {number: hide_parts(pieces, self.hide) for number, pieces in batch.pieces.items()}
        visible = Batch(batch.tokens.where(~hide), {n: part.visible for n, part in parts.items()})
        state = self.state(network.encode(visible))
        losses = self._token_losses(state, batch.tokens.where(hide)) if self.space.codes else {}
        for number, (pieces, target, hidden) in parts.items():
            guess = self.parts[str(number)](functional.gelu(state.index_select(0, pieces.row)))
            losses[f"modality {number + 1}"] = _mean((guess - target)[hidden].square())
        return losses or {"code": 0 * state.sum()}

    def _token_losses(self, state: Tensor, hidden: Tokens) -> dict[str, Tensor]:
        state = state.index_select(0, hidden.row)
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
        if not (codes := self.space.codes):
            return {}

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
