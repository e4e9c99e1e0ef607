"""V-REx (Krueger and others, 2021)."""

from torch import Tensor, nn

from crossward.objectives.outputs import Outputs
from crossward.objectives.supervised import environment_risks


class RiskVariance(nn.Module):
    """The variance of the environments' risks."""

    def forward(self, outputs: Outputs) -> Tensor | None:
        risks = environment_risks(outputs)
        return risks.var(correction=0) if len(risks) > 1 else None
