"""What a loss is given."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

from crossward.networks.processes import from_each, total


class Outputs(NamedTuple):
    """This process's rows of a batch, after the network.

    Losses reach the other processes' rows only through `total`. A penalty that cannot act on a
    batch returns None.
    """

    h: Tensor
    logits: Tensor
    label: Tensor  # 0.0 or 1.0
    environment: Tensor  # integers from 0

    def one_hot(self) -> Tensor:
        """Rows x environments, up to the highest in the batch."""
        highest = int(from_each(int(self.environment.max())).max())
        return functional.one_hot(self.environment, highest + 1).to(self.h.dtype)

    def membership(self) -> Tensor:
        """`one_hot`, for the environments that are in the batch."""
        member = self.one_hot()
        return member[:, total(member.sum(0)) > 0]

    def mean_by_environment(self, values: Tensor) -> Tensor:
        """The mean of `values` (rows, or rows x columns) in each environment in the batch."""
        return total(shares(self.membership()) @ values)

    def membership_with_both_classes(self) -> Tensor:
        """`membership`, less the environments that have only one class in the batch."""
        member = self.one_hot()
        return member[:, (total(self.label @ member) > 0) & (total((1 - self.label) @ member) > 0)]


def shares(member: Tensor) -> Tensor:
    """Groups x rows: each row's share of its group, over all processes."""
    return (member / total(member.sum(0))).T
