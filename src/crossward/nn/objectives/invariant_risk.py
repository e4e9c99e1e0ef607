"""R_inv: how much the best linear predictor on h differs between environments."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from crossward.nn.distributed import total
from crossward.nn.objectives.supervised import Outputs, shares
from crossward.nn.settings import RIDGE, ObjectiveSettings
from crossward.outcomes.families import Regression

MOST_NEWTON_STEPS = 20
HALVINGS = 8


def spread(vectors: Tensor, *, summed: bool = False) -> Tensor:
    """The mean squared distance from the mean vector, or the sum over ordered pairs.

    For E vectors the second is 2 E^2 times the first, so only the first gives a weight the same
    meaning for any number of environments.
    """
    mean_square = (vectors - vectors.mean(0)).square().sum(1).mean()
    return 2 * len(vectors) ** 2 * mean_square if summed else mean_square


class OptimalWeights(nn.Module):
    """Fits a ridge regression on h in each environment that has both strata of the outcome.

    The ridge shrinks a low-prevalence environment's weights more, which would pass for
    instability. `balance_classes` prevents that, in these inner fits only.
    """

    def __init__(
        self,
        *,
        ridge: float = RIDGE,
        balance_classes: bool = True,
        intercepts: bool = True,
        summed: bool = False,
    ) -> None:
        super().__init__()
        self.ridge, self.balance_classes = ridge, balance_classes
        self.intercepts, self.summed = intercepts, summed

    def forward(self, outputs: Outputs) -> Tensor | None:
        spreads = []
        for regression in outputs.outcome.regressions(outputs.logits, outputs.label):
            if (member := outputs.membership_with_both(regression.stratum)).shape[1] > 1:
                weights = self.weights(outputs.h, regression, member)
                spreads.append(spread(weights, summed=self.summed))
        return torch.stack(spreads).mean() if spreads else None

    def weights(self, h: Tensor, regression: Regression, member: Tensor) -> Tensor:
        """Each environment's w*, without its intercept, differentiable in h."""
        share = shares(member)
        if self.balance_classes:
            stratum = regression.stratum.unsqueeze(1)
            share = (shares(member * stratum) + shares(member * (1 - stratum))) / 2
        x = functional.pad(h, (0, 1), value=1.0) if self.intercepts else h
        ridge = x.new_zeros(x.shape[1])
        ridge[: h.shape[1]] = self.ridge
        with torch.no_grad():
            w, hessian = _solve(x, regression, share, ridge)
        # At the optimum, one more Newton step has the implicit function's gradient.
        w = (
            w
            - torch.linalg.solve_ex(
                hessian, _gradient(w, _logits(w, x, regression, share), x, regression, share, ridge)
            )[0]
        )
        return w[:, : h.shape[1]]


def _logits(w: Tensor, x: Tensor, regression: Regression, share: Tensor) -> Tensor:
    """Each row's, by the weights of its own environment."""
    return (share.sign().T @ w * x).sum(1) + regression.offset


def _gradient(
    w: Tensor, logits: Tensor, x: Tensor, regression: Regression, share: Tensor, ridge: Tensor
) -> Tensor:
    return total((share * (regression.family.mean(logits) - regression.label)) @ x).addcmul(
        ridge, w
    )


def _solve(
    x: Tensor, regression: Regression, share: Tensor, ridge: Tensor
) -> tuple[Tensor, Tensor]:
    """Newton's method for all environments at once: the optimum, and the Hessian there."""
    (family, label, _, _), tolerance, floor = (
        regression,
        torch.finfo(x.dtype).eps ** 0.35,
        torch.diag(ridge + 1e-9),
    )

    def at(w: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits = _logits(w, x, regression, share)
        return w, logits, total(share @ family.loss(logits, label)).addmv(w * w, ridge, alpha=0.5)

    w, logits, loss = at(x.new_zeros(len(share), x.shape[1]))
    for _ in range(MOST_NEWTON_STEPS):
        hessian = total((x.T * family.curvature(logits, share).unsqueeze(1)) @ x) + floor
        step = torch.linalg.solve_ex(hessian, _gradient(w, logits, x, regression, share, ridge))[0]
        if not (longest := float(step.abs().max())) > tolerance:
            break
        # Far from the optimum a full step can overshoot.
        for _ in range(HALVINGS):
            tried = at(w - step)
            if longest < 0.1 or not (worse := ~(tried[2] <= loss + 1e-6)).any():
                break
            step = step / (1 + worse.unsqueeze(1))
        w, logits, loss = tried
    return w, hessian


class EqualGradients(nn.Module):
    """The cheaper form: each environment's risk has the same gradient at the shared head."""

    def __init__(self, *, summed: bool = False) -> None:
        super().__init__()
        self.summed = summed

    def forward(self, outputs: Outputs) -> Tensor | None:
        member = outputs.membership_with_both(outputs.outcome.stratum_of(outputs.label))
        if member.shape[1] < 2:
            return None
        residuals = outputs.residuals()
        if bases := outputs.outcome.bases:
            residuals = residuals @ residuals.new_tensor(bases[0]).T
        by_weight = (residuals.unsqueeze(2) * outputs.h.unsqueeze(1)).flatten(1)
        return spread(total(shares(member) @ by_weight), summed=self.summed)


def make_invariant_risk(settings: ObjectiveSettings) -> nn.Module:
    summed = settings.reduction == "sum"
    if settings.risk_penalty == "gradients":
        return EqualGradients(summed=summed)
    options = settings.model_dump(include={"ridge", "balance_classes", "intercepts"})
    return OptimalWeights(**options, summed=summed)
