"""Self-attention, and running it over rows of different lengths."""

import bisect
import operator
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

# A CPU wants a group that stays in its cache, and a GPU one that keeps it busy.
GROUP_TOKENS, GPU_GROUP_TOKENS = 4096, 65_536
ALIKE = 0.9  # of the longest row in a group
# Activations take about this much for each token, unit of width and layer. Past the room for them,
# which on a GPU is half its memory, they are recomputed in the backward pass.
ACTIVATION_BYTES = 80
ROOM_BYTES = 2 * 2**30


class Block(nn.Module):
    """Pre-norm. Dropout is on the residual path only: on attention it turns off the fused kernel."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.perceptron = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        query, key, value = self.begin(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return self.finish(x, self.attend(query, key, value, mask).transpose(1, 2).flatten(2))

    def begin(self, x: Tensor) -> Tensor:
        return self.project(x)

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + self.dropout(self.out(attended))
        return x + self.dropout(self.perceptron(x))

    def attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        """`mask` marks each row's tokens that are not padding."""
        return functional.scaled_dot_product_attention(
            query, key, value, attn_mask=mask[:, None, None]
        )


class PatchAttention(nn.Module):
    """Two blocks over a fixed number of patches with learned positions, then their mean."""

    def __init__(self, patches: int, width: int) -> None:
        super().__init__()
        self.position = nn.Parameter(0.1 * torch.randn(patches, width))
        self.blocks = nn.ModuleList(Block(width, 4, 0.0) for _ in range(2))

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        x = x + self.position
        for block in self.blocks:
            x = block(x, real)
        return (x * real.unsqueeze(2)).sum(1) / real.sum(1, keepdim=True).clamp(min=1)


def by_row(
    encode: Callable[[Tensor, Tensor], Tensor], opening: Tensor, x: Tensor, lengths: Tensor
) -> Tensor:
    """One vector a row from packed tokens, in groups of similar length that need little padding.

    Every row begins with `opening`, so one with no tokens has something to attend to.
    """
    x, starts = torch.cat([opening, x]), lengths.cumsum(0) - lengths
    sizes, order = lengths.sort(descending=True, stable=True)
    most = GROUP_TOKENS if x.device.type == "cpu" else GPU_GROUP_TOKENS
    longest, done, indices = sizes.tolist(), 0, []
    while done < len(longest):
        position = torch.arange(longest[done] + 1, device=x.device)
        # On a CPU a group also ends where rows get much shorter, unless that would leave it tiny.
        alike = bisect.bisect_right(longest, -ALIKE * longest[done], key=operator.neg) - done
        fewest = (most // 16 if x.device.type == "cpu" else most) // len(position)
        size = max(1, min(most // len(position), max(alike, fewest)))
        rows = order[done : (done := done + size)]
        real = position <= lengths[rows].unsqueeze(1)
        indices.append(((starts[rows].unsqueeze(1) + position) * (real & (position > 0)), real))
    # One gather for all groups, since each gather's gradient is as large as all the tokens.
    gathered = x.index_select(0, torch.cat([index.flatten() for index, _ in indices]))
    groups = gathered.split([index.numel() for index, _ in indices])
    states = [
        encode(g.view(*real.shape, -1), real) for g, (_, real) in zip(groups, indices, strict=True)
    ]
    return torch.cat(states).index_select(0, order.argsort())


def recomputes(x: Tensor, layers: int, asked: bool | None) -> bool:
    """Whether to keep no activations of these tokens for the backward pass."""
    room = torch.cuda.get_device_properties(x.device).total_memory // 2 if x.is_cuda else ROOM_BYTES
    size = ACTIVATION_BYTES * x.numel() * layers // (1 + torch.is_autocast_enabled(x.device.type))
    return torch.is_grad_enabled() and (size > room if asked is None else asked)
