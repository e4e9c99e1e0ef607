"""IRMv1 (Arjovsky, Bottou, Gulrajani and Lopez-Paz, 2019)."""

import torch
from torch import Tensor, nn

from crossward.networks.processes import all_rows
from crossward.objectives.outputs import Outputs


class IRMPenalty(nn.Module):
    """The squared slope of each environment's risk in a dummy scale on the logits, at 1.

    The square is the product of the slopes in two halves of the rows, which is unbiased.
    """

    def forward(self, outputs: Outputs) -> Tensor | None:
        member = all_rows(outputs.membership())
        member = member[:, member.sum(0) >= 2]
        if member.shape[1] < 2:
            return None
        slope = all_rows((torch.sigmoid(outputs.logits) - outputs.label) * outputs.logits)
        odd = member * (member.cumsum(0) % 2)
        even = member - odd
        return ((slope @ odd / odd.sum(0)) * (slope @ even / even.sum(0))).mean()
