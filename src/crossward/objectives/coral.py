"""Deep CORAL (Sun and Saenko, 2016)."""

import torch
from torch import Tensor, nn

from crossward.networks.processes import all_rows
from crossward.objectives.outputs import Outputs


class CoralPenalty(nn.Module):
    """|C_e - C_f|^2 / (4 d^2) for the covariances of h, averaged over pairs of environments."""

    def forward(self, outputs: Outputs) -> Tensor | None:
        h, member = all_rows(outputs.h), all_rows(outputs.membership())
        groups = [column.nonzero().squeeze(1) for column in member.T]
        covariances = [h.index_select(0, rows).T.cov() for rows in groups if len(rows) > 1]
        if len(covariances) < 2:
            return None
        # The mean squared distance over pairs is twice the sample variance.
        return 2 * torch.stack(covariances).var(0).sum() / (4 * outputs.h.shape[1] ** 2)
