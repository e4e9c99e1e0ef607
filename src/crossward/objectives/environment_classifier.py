"""The classifier g and its loss L_env, which both trained adversaries share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from crossward.objectives.outputs import Outputs

HIDDEN = 64


class EnvironmentClassifier(nn.Module):
    """When `conditional`, g also sees the label, so case mix alone gives h nothing to hide."""

    def __init__(
        self, width: int, environments: int, *, conditional: bool = True, summed: bool = False
    ) -> None:
        super().__init__()
        self.conditional, self.summed = conditional, summed
        self.layers = nn.Sequential(
            nn.Linear(width + conditional, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, environments)
        )

    def forward(self, outputs: Outputs) -> Tensor:
        """L_env, with each environment weighted equally."""
        x = outputs.h
        if self.conditional:
            x = torch.cat([x, outputs.label.unsqueeze(1)], dim=1)
        losses = functional.cross_entropy(self.layers(x), outputs.environment, reduction="none")
        by_environment = outputs.mean_by_environment(losses)
        return by_environment.sum() if self.summed else by_environment.mean()
