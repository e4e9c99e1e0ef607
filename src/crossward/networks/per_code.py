"""The simple encoder: a layer for each code, summed over the stay, then a perceptron."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from crossward.networks.batch import Tokens
from crossward.networks.settings import NetworkSettings


class PerCodeEncoder(nn.Module):
    """The sum is its first layer. Any others are residual blocks."""

    blank = 0.0  # a token that says nothing

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        width = settings.width
        self.bias = nn.Parameter(torch.zeros(width))
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Linear(width, 2 * width),
                nn.GELU(),
                nn.Dropout(settings.dropout),
                nn.Linear(2 * width, width),
            )
            for _ in range(settings.layers - 1)
        )

    def forward(self, x: Tensor, tokens: Tokens) -> Tensor:
        return self.from_sum(x.new_zeros(tokens.rows, len(self.bias)).index_add(0, tokens.row, x))

    def from_sum(self, summed: Tensor) -> Tensor:
        state = functional.gelu(summed + self.bias)
        for block in self.blocks:
            state = state + block(state)
        return state
