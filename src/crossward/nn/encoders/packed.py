"""A transformer over stays that lie end to end, with no padding, for a GPU's variable-length attention."""

import shutil
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor

from crossward.nn.encoders.attention import Block
from crossward.nn.encoders.fusion import QUERIES, QueryPool

# Tokens x width x layers in a step. With more, compiling repays its half a minute within a study.
WORTH_COMPILING = 10**8


def can_pack(x: Tensor, heads: int) -> bool:
    """The kernel takes only bfloat16, and only some sizes of head."""
    size = x.shape[1] // heads
    is_fit = x.is_cuda and torch.is_autocast_enabled("cuda") and size % 8 == 0 and size <= 128
    return is_fit and torch.cuda.get_device_capability(x.device) >= (8, 0)


class Packing(NamedTuple):
    edges: Tensor  # where each row begins, and where the last ends
    longest: int
    compiles: bool

    @classmethod
    def of(
        cls, opening: Tensor, x: Tensor, row: Tensor, lengths: Tensor, layers: int
    ) -> tuple[Tensor, "Packing"]:
        """The tokens, with `opening` before each row's."""
        edges = torch.cat([lengths.new_zeros(1), (lengths + 1).cumsum(0)])
        places = torch.arange(len(row), device=row.device) + row + 1
        x = opening.expand(len(x) + len(lengths), -1).index_copy(0, places, x)
        compiles = x.is_cuda and torch.is_grad_enabled() and x.numel() * layers >= WORTH_COMPILING
        return x, cls(edges.int(), int(lengths.max()) + 1, compiles)

    def through(self, block: Any, x: Tensor) -> Tensor:
        begin, finish = _compiled() if self.compiles else (Block.begin, Block.finish)
        query, key, value = begin(block, x).unflatten(1, (3, block.heads, -1)).unbind(1)
        return finish(
            block, x, self._attend(query, self.edges, self.longest, key, value).flatten(1)
        )

    def pooled(self, pool: QueryPool, x: Tensor) -> Tensor:
        key, value = pool.key_value(x).unflatten(1, (2, pool.heads, -1)).unbind(1)
        rows = len(self.edges) - 1
        query = pool.queries.transpose(0, 1).repeat(rows, 1, 1).to(key.dtype)
        edges = QUERIES * torch.arange(rows + 1, device=x.device, dtype=torch.int32)
        found = self._attend(query, edges, QUERIES, key, value)
        return pool.out(found.unflatten(0, (rows, QUERIES)).transpose(1, 2).flatten(1))

    def _attend(
        self, query: Tensor, edges: Tensor, longest: int, key: Tensor, value: Tensor
    ) -> Any:
        from torch.nn.attention import varlen  # which takes most of a second

        return varlen.varlen_attn(query, key, value, edges, self.edges, longest, self.longest)


@cache
def _compiled() -> list[Callable[..., Tensor]]:
    """Once for all blocks and any number of tokens. It needs Triton and a C compiler."""
    parts: list[Callable[..., Tensor]] = [Block.begin, Block.finish]
    if not (find_spec("triton") and any(map(shutil.which, ("gcc", "clang")))):
        return parts
    return [torch.compile(part, dynamic=True) for part in parts]
