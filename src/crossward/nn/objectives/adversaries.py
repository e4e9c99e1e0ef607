"""L_env: how well a classifier g names the environment from h, solved exactly or trained."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from crossward.nn.distributed import average_gradients, total
from crossward.nn.objectives.supervised import Outputs, shares
from crossward.nn.settings import RIDGE, ObjectiveSettings

# With fewer rows a linear g fits noise: 16 rows in 32 dimensions score 0.95 with no signal.
FEWEST_ROWS = 20
HIDDEN = 64


def explained_share(h: Tensor, member: Tensor, ridge: float) -> Tensor:
    """tr(S' (H'H/n + ridge I)^-1 S) / tr(T'T/n), where S = H'T/n and H, T are centred.

    `member` is T, times each row's weight.
    """
    width, both = h.shape[1], torch.cat([h, member.sign()], 1)
    share = shares(member.sum(1, keepdim=True))
    both = both - total(share @ both)
    moments = total((both.T * share) @ both)
    covariance = moments[:width, :width] + ridge * torch.eye(width, dtype=h.dtype, device=h.device)
    cross = moments[:width, width:]
    return (cross * torch.linalg.solve_ex(covariance, cross)[0]).sum() / moments[
        width:, width:
    ].trace()


class BestResponse(nn.Module):
    """The best linear g, in closed form. It stands for -L_env.

    When `conditional`, it is taken within each stratum of the outcome.
    """

    def __init__(self, *, conditional: bool = True, ridge: float = RIDGE) -> None:
        super().__init__()
        self.conditional, self.ridge = conditional, ridge

    def forward(self, outputs: Outputs) -> Tensor | None:
        member = outputs.membership()
        strata = outputs.strata() if self.conditional else [torch.ones_like(outputs.environment)]
        scores, everyone = [], total(member.sum())
        for stratum in strata:
            rows = stratum.nonzero().squeeze(1)
            sizes = total((own := member.index_select(0, rows)).sum(0))
            if sizes.sum() >= FEWEST_ROWS and sizes.count_nonzero() > 1:
                score = explained_share(outputs.h.index_select(0, rows), own, self.ridge)
                scores.append((sizes.sum() / everyone).sqrt() * score)
        return torch.stack(scores).sum() if scores else None


class EnvironmentClassifier(nn.Module):
    """When `conditional`, g also sees the outcome's stratum, so case mix alone gives h nothing to hide."""

    def __init__(
        self,
        width: int,
        environments: int,
        *,
        conditional: bool = True,
        summed: bool = False,
        strata: int = 2,
    ) -> None:
        super().__init__()
        self.conditional, self.summed = conditional, summed
        self.layers = nn.Sequential(
            nn.Linear(width + conditional * (strata - 1), HIDDEN),
            nn.GELU(),
            nn.Linear(HIDDEN, environments),
        )

    def forward(self, outputs: Outputs) -> Tensor:
        """L_env, with each environment weighted equally."""
        x = outputs.h
        if self.conditional:
            x = torch.cat([x, outputs.strata()[1:].T], dim=1)
        losses = functional.cross_entropy(self.layers(x), outputs.environment, reduction="none")
        by_environment = outputs.mean_by_environment(losses)
        return by_environment.sum() if self.summed else by_environment.mean()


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
            weights = list(self.classifier.parameters())
            own = torch.autograd.grad(
                self.classifier(outputs._replace(h=outputs.h.detach())), weights
            )
            for weight, gradient in zip(weights, average_gradients(weights, own), strict=True):
                weight.grad = gradient
            self.optimiser.step()
            self.optimiser.zero_grad()
            self.classifier.requires_grad_(False)
        return -self.classifier(outputs)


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


def make_adversary(
    settings: ObjectiveSettings, width: int, environments: int, strata: int = 2
) -> nn.Module:
    if settings.adversary == "best_response":
        return BestResponse(conditional=settings.conditional, ridge=settings.ridge)
    summed = settings.reduction == "sum"
    g = EnvironmentClassifier(
        width, environments, conditional=settings.conditional, summed=summed, strata=strata
    )
    return AlternatingAdversary(g) if settings.adversary == "alternating" else ReversalAdversary(g)
