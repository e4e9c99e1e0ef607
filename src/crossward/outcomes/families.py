"""The three regressions that losses are built from. Each takes arrays or tensors."""

from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from scipy.special import expit

from crossward.metrics.calibration import log_loss

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")
LARGEST_LOGIT = 30  # beyond it, exp would soon overflow


def exp(logits: Array) -> Array:
    logits = logits.clip(None, LARGEST_LOGIT)
    return np.exp(logits) if isinstance(logits, np.ndarray) else logits.exp()


def log1p(x: Array) -> Array:
    return np.log1p(x) if isinstance(x, np.ndarray) else x.log1p()


class Bernoulli:
    def mean(self, logits: Array) -> Array:
        return expit(logits) if isinstance(logits, np.ndarray) else logits.sigmoid()

    def loss(self, logits: Array, label: Array) -> Array:
        if isinstance(logits, np.ndarray):
            return log_loss(label, logits)
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(logits, label, reduction="none")

    def curvature(self, logits: Array, weight: Any) -> Array:
        risk = self.mean(logits)
        return weight * (risk * (1 - risk))


class Poisson:
    def mean(self, logits: Array) -> Array:
        return exp(logits)

    def loss(self, logits: Array, label: Array) -> Array:
        return exp(logits) - label * logits.clip(None, LARGEST_LOGIT)

    def curvature(self, logits: Array, weight: Any) -> Array:
        return weight * exp(logits)


class Gaussian:
    def mean(self, logits: Array) -> Array:
        return logits

    def loss(self, logits: Array, label: Array) -> Array:
        return (logits - label) ** 2 / 2

    def curvature(self, logits: Array, weight: Any) -> Array:
        return weight + 0 * logits


Family = Bernoulli | Poisson | Gaussian


class Regression(NamedTuple):
    """One of the fits on h whose weights R_inv compares. Its loss has the gradient mean - label."""

    family: Family
    label: "Tensor"
    stratum: "Tensor"  # 0 or 1; an environment needs both
    offset: "Tensor | float" = 0.0
