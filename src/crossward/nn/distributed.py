"""Sums over a batch that is split between processes. With one process they do nothing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

import torch
from torch import Tensor, distributed

_SPLIT = ContextVar("split", default=False)


def rank_and_size() -> tuple[int, int]:
    """This process's number and how many share the batch, inside `sharing`."""
    return (distributed.get_rank(), distributed.get_world_size()) if _SPLIT.get() else (0, 1)


@contextmanager
def sharing(enabled: bool = True) -> Iterator[None]:
    """Inside, every process must reach the same calls of `total` in the same order."""
    token = _SPLIT.set(enabled)
    try:
        yield
    finally:
        _SPLIT.reset(token)


def total(x: Tensor) -> Tensor:
    """The sum over processes, with gradients.

    Every process then descends the same loss, so the mean of their gradients is the true one.
    """
    if not _SPLIT.get():
        return x
    # The autograd-aware all_reduce in torch.distributed.nn is deprecated in favour of this one.
    from torch.distributed._functional_collectives import all_reduce

    return (
        all_reduce(x.contiguous(), "sum", cast(Any, distributed.group.WORLD)) + 0
    )  # adding waits for it


def mean_over_rows(x: Tensor) -> Tensor:
    if len(x) and not _SPLIT.get():
        return x.mean(0)
    return total(x.sum(0)) / total(x.new_tensor(len(x))).clamp(min=1)


def from_each(number: int) -> Tensor:
    """Every process's `number`, in order."""
    rank, size = rank_and_size()
    return total(number * (torch.arange(size) == rank))


def all_rows(x: Tensor) -> Tensor:
    """Every process's rows, in order, for a loss that is not a function of sums."""
    if not _SPLIT.get():
        return x
    sizes, (rank, _) = from_each(len(x)), rank_and_size()
    before, after = (
        x.new_zeros(int(n.sum()), *x.shape[1:]) for n in (sizes[:rank], sizes[rank + 1 :])
    )
    return total(torch.cat([before, x, after]))


def average_gradients(
    weights: Sequence[Tensor], gradients: Sequence[Tensor | None]
) -> Sequence[Tensor | None]:
    """A weight that one process did not use, as with an absent modality, counts as zero there."""
    if not _SPLIT.get():
        return gradients
    used = total(torch.tensor([int(own is not None) for own in gradients]))
    flat = torch.cat(
        [
            (torch.zeros_like(w) if own is None else own).flatten()
            for w, own in zip(weights, gradients, strict=True)
        ]
    )
    distributed.all_reduce(flat)
    means = (flat / distributed.get_world_size()).split([w.numel() for w in weights])
    return [
        mean.view_as(w) if count else None
        for w, mean, count in zip(weights, means, used.tolist(), strict=True)
    ]
