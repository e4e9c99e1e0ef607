"""The simple encoder: a layer for each code, summed over the stay, then a perceptron."""

from torch import Tensor, nn
from torch.nn import functional

from crossward.networks.batch import Tokens
from crossward.networks.settings import NetworkSettings


class PerCodeEncoder(nn.Module):
    blank = 0.0  # a token that says nothing

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        width = settings.width
        self.bias = nn.Parameter(nn.Linear(width, width).bias.detach())
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Linear(width, 2 * width),
                nn.GELU(),
                nn.Dropout(settings.dropout),
                nn.Linear(2 * width, width),
            )
            for _ in range(settings.layers)
        )

    def forward(self, x: Tensor, tokens: Tokens) -> Tensor:
        state = self.bias.expand(tokens.rows, -1).index_add(0, tokens.row, functional.gelu(x))
        for block in self.blocks:
            state = state + block(state)
        return state
