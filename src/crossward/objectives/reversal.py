"""The adversary trained in the same step as the encoder, through a reversed gradient."""

from torch import Tensor, nn

from crossward.objectives.environment_classifier import EnvironmentClassifier
from crossward.objectives.outputs import Outputs


def reverse_gradient(x: Tensor) -> Tensor:
    """Equal to x, with the gradient of -x."""
    return 2 * x.detach() - x


class ReversalAdversary(nn.Module):
    """Returns L_env. Descending it trains g, and makes the encoder ascend it."""

    def __init__(self, classifier: EnvironmentClassifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, outputs: Outputs) -> Tensor:
        return self.classifier(outputs._replace(h=reverse_gradient(outputs.h)))
