"""Group DRO (Sagawa, Koh, Hashimoto and Liang, 2020)."""

import torch
from torch import Tensor, nn

from crossward.networks.processes import total
from crossward.objectives.outputs import Outputs
from crossward.objectives.supervised import environment_risks


class WorstGroupRisk(nn.Module):
    """The environments' risks, under weights that grow by exp(step_size * risk) at each call."""

    log_weights: Tensor

    def __init__(self, environments: int, step_size: float) -> None:
        super().__init__()
        self.step_size = step_size
        self.register_buffer("log_weights", torch.zeros(environments))

    def forward(self, outputs: Outputs) -> Tensor:
        risks = environment_risks(outputs)
        present = total(outputs.one_hot().sum(0)).nonzero().squeeze(1)
        if self.training:
            self.log_weights[present] += self.step_size * risks.detach()
        return self.log_weights.softmax(0)[present] @ risks
