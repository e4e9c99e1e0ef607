"""From a token's code, values and time to a vector."""

import torch
from torch import Tensor, nn

from crossward.networks.batch import Tokens, TokenSpace

VALUE_RANGE = 2.5
VALUE_PIECES = 4
TIME_PIECES = 6


def piecewise_linear(x: Tensor, low: float, high: float, pieces: int) -> Tensor:
    """How much of each of `pieces` equal stretches lies between 0 and x, with its sign."""
    width = (high - low) / pieces
    edges = low / width + torch.arange(pieces, device=x.device)
    return (x.unsqueeze(-1) / width - edges).clamp_(0, 1).sub_((-edges).clamp(0, 1))


class TokenEmbedding(nn.Module):
    """Each code has its own weights for being present, for its count and for its values."""

    def __init__(self, space: TokenSpace, width: int) -> None:
        super().__init__()
        self.space = space
        self.presence = nn.Parameter(0.02 * torch.randn(space.codes, width))
        self.count = nn.Parameter(0.02 * torch.randn(space.codes, width))
        self.value = nn.Parameter(
            0.02 * torch.randn(space.numeric, space.summaries * VALUE_PIECES, width)
        )
        self.time = nn.Parameter(0.02 * torch.randn(TIME_PIECES, width))

    def measured(self, tokens: Tokens) -> Tensor:
        """What a token says apart from its values."""
        dtype = self.presence.dtype
        x = self.presence.index_select(0, tokens.code)
        x = x.addcmul(self.count.index_select(0, tokens.code), tokens.count.unsqueeze(1))
        return x.addmm(piecewise_linear(tokens.age.to(dtype), 0, 1, TIME_PIECES), self.time)

    def forward(self, tokens: Tokens) -> Tensor:
        x, code = self.measured(tokens), tokens.code
        # One product a code, since gathering a weight matrix for each token would not fit.
        numeric = (code < self.space.numeric).nonzero().squeeze(1)
        if not len(numeric):
            return x
        ordered, order = code[numeric].sort(stable=True)
        index = numeric[order]
        present, counts = ordered.unique_consecutive(return_counts=True)
        values = tokens.values.index_select(0, index).to(x.dtype)
        pieces = piecewise_linear(values, -VALUE_RANGE, VALUE_RANGE, VALUE_PIECES).flatten(1)
        weights = self.value.index_select(0, present).unbind()
        parts = [p @ w for p, w in zip(pieces.split(counts.tolist()), weights, strict=True)]
        return x.index_add(0, index, torch.cat(parts))

    def group_lasso(self) -> Tensor:
        """The sum of each code's weight norms, which prunes codes that do not pay their way."""
        groups = (self.presence, self.count, self.value.flatten(1))
        return torch.stack([group.norm(dim=1).sum() for group in groups]).sum()
