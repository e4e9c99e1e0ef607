"""The adversary solved in closed form: how well the best linear g names the environment."""

import torch
from torch import Tensor, nn

from crossward.objectives.outputs import Outputs

# With fewer rows a linear g fits noise: 16 rows in 32 dimensions score 0.95 with no signal.
FEWEST_ROWS = 20


def explained_share(h: Tensor, member: Tensor, ridge: float) -> Tensor:
    """tr(S' (H'H/n + ridge I)^-1 S) / tr(T'T/n), where S = H'T/n and H, T are centred."""
    n, width = h.shape
    h, target = h - h.mean(0), member - member.mean(0)
    cross = h.T @ target / n
    covariance = h.T @ h / n + ridge * torch.eye(width, dtype=h.dtype, device=h.device)
    return (cross * torch.linalg.solve(covariance, cross)).sum() / (target.square().sum() / n)


class BestResponse(nn.Module):
    """Stands for -L_env. When `conditional`, it is taken within each outcome class."""

    def __init__(self, *, conditional: bool = True, ridge: float = 0.05) -> None:
        super().__init__()
        self.conditional, self.ridge = conditional, ridge

    def forward(self, outputs: Outputs) -> Tensor | None:
        member = outputs.membership()
        classes = outputs.label if self.conditional else torch.zeros_like(outputs.label)
        scores = []
        for value in (0, 1):
            rows = (classes == value).nonzero().squeeze(1)
            if len(rows) >= FEWEST_ROWS and member[rows].sum(0).count_nonzero() > 1:
                score = explained_share(outputs.h.index_select(0, rows), member[rows], self.ridge)
                scores.append((len(rows) / len(classes)) ** 0.5 * score)
        return torch.stack(scores).sum() if scores else None
