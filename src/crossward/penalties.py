"""The two penalties as plain PyTorch modules, for anyone's own training loop.

Each takes the embedding h (rows x width), labels of 0 or 1, and environments as integers. It gives
0 on a batch that it cannot act on. Each standardises h over the batch, so that an encoder gains
nothing by shrinking it.
"""

import torch
from torch import Tensor, nn

from crossward.nn.network import standardised
from crossward.nn.objectives.adversaries import BestResponse
from crossward.nn.objectives.invariant_risk import OptimalWeights
from crossward.nn.objectives.supervised import Outputs
from crossward.nn.settings import RIDGE
from crossward.outcomes.binary import BINARY


class _Penalty(nn.Module):
    def __init__(self, term: nn.Module) -> None:
        super().__init__()
        self.term = term

    def forward(self, h: Tensor, label: Tensor, environment: Tensor) -> Tensor:
        if not all(isinstance(given, Tensor) for given in (h, label, environment)):
            raise TypeError("h, the labels and the environments must each be a torch.Tensor.")
        label, environment = label.flatten(), environment.flatten()
        if h.dim() != 2 or not len(h) == len(label) == len(environment):
            raise ValueError(
                "h must be rows x width, with one label and one environment for each row."
            )
        with torch.autocast(h.device.type, enabled=False):  # the solvers need full precision
            x = standardised(h.to(torch.promote_types(h.dtype, torch.float32)))[0]
            numbers = environment.unique(return_inverse=True)[1]
            outputs = Outputs(x, x.new_zeros(len(x)), label.to(x.dtype), numbers, BINARY)
            if not outputs.strata().any(0).all():
                raise ValueError("Labels must be 0 or 1.")
            value = self.term(outputs)
        return 0 * h.sum() if value is None else value


class EnvironmentAdversary(_Penalty):
    """How much of the environment the best linear classifier on h explains. Add it to the loss.

    When `conditional` it is taken within each class, so true differences in case mix are left alone.
    """

    def __init__(self, *, conditional: bool = True, ridge: float = RIDGE) -> None:
        super().__init__(BestResponse(conditional=conditional, ridge=ridge))


class InvariantRisk(_Penalty):
    """How much the best linear predictor on h differs between environments. Add it to the loss."""

    def __init__(self, *, ridge: float = RIDGE, balance_classes: bool = True) -> None:
        super().__init__(OptimalWeights(ridge=ridge, balance_classes=balance_classes))
