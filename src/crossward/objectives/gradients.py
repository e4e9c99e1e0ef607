"""R_inv in its cheaper form: each environment's risk has the same gradient at the shared head."""

import torch
from torch import Tensor, nn

from crossward.networks.processes import total
from crossward.objectives.outputs import Outputs, shares
from crossward.objectives.spread import spread


class EqualGradients(nn.Module):
    def __init__(self, *, summed: bool = False) -> None:
        super().__init__()
        self.summed = summed

    def forward(self, outputs: Outputs) -> Tensor | None:
        member = outputs.membership_with_both_classes()
        if member.shape[1] < 2:
            return None
        residual = torch.sigmoid(outputs.logits) - outputs.label
        gradients = total(shares(member) @ (residual.unsqueeze(1) * outputs.h))
        return spread(gradients, summed=self.summed)
