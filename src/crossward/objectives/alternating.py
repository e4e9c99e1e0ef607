"""The adversary trained in turn with the encoder."""

import torch
from torch import Tensor, nn

from crossward.networks.processes import average_gradients
from crossward.objectives.environment_classifier import EnvironmentClassifier
from crossward.objectives.outputs import Outputs


class AlternatingAdversary(nn.Module):
    """Each call in training mode first updates g on the frozen h, then returns -L_env."""

    def __init__(self, classifier: EnvironmentClassifier, learning_rate: float = 3e-3) -> None:
        super().__init__()
        # Frozen between its own updates, so the encoder's optimiser cannot move it.
        self.classifier = classifier.requires_grad_(False)
        self.optimiser = torch.optim.Adam(classifier.parameters(), lr=learning_rate)

    def forward(self, outputs: Outputs) -> Tensor:
        if self.training:
            self.classifier.requires_grad_(True)
            self.classifier(outputs._replace(h=outputs.h.detach())).backward()
            average_gradients(list(self.classifier.parameters()))
            self.optimiser.step()
            self.optimiser.zero_grad()
            self.classifier.requires_grad_(False)
        return -self.classifier(outputs)
