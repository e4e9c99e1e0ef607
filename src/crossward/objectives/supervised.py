"""L_sup: the log loss. Classes are never weighted, since that would inflate every risk."""

from torch import Tensor, nn
from torch.nn import functional

from crossward.networks.processes import mean_over_rows
from crossward.objectives.outputs import Outputs


def row_losses(logits: Tensor, label: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, label, reduction="none")


def environment_risks(outputs: Outputs) -> Tensor:
    """The mean loss in each environment that is in the batch."""
    return outputs.mean_by_environment(row_losses(outputs.logits, outputs.label))


class SupervisedRisk(nn.Module):
    """Pooled over rows, or with each environment weighted equally as in the paper."""

    def __init__(self, *, equal: bool = False, summed: bool = False) -> None:
        super().__init__()
        self.equal, self.summed = equal, summed

    def forward(self, outputs: Outputs) -> Tensor:
        if not self.equal:
            return mean_over_rows(row_losses(outputs.logits, outputs.label))
        risks = environment_risks(outputs)
        return risks.sum() if self.summed else risks.mean()
