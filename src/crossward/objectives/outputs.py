"""What a loss is given."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Outputs(NamedTuple):
    """A batch after the network. A penalty that cannot act on one returns None."""

    h: Tensor
    logits: Tensor
    label: Tensor  # 0.0 or 1.0
    environment: Tensor  # integers from 0

    def membership(self) -> Tensor:
        """One-hot rows x environments, for the environments that are in the batch."""
        _, index = torch.unique(self.environment, return_inverse=True)
        return functional.one_hot(index).to(self.h.dtype)

    def mean_by_environment(self, values: Tensor) -> Tensor:
        """The mean of `values` (rows, or rows x columns) in each environment in the batch."""
        member = self.membership()
        return (member / member.sum(0)).T @ values

    def membership_with_both_classes(self) -> Tensor:
        """`membership`, less the environments that have only one class in the batch."""
        member = self.membership()
        return member[:, (self.label @ member > 0) & ((1 - self.label) @ member > 0)]
