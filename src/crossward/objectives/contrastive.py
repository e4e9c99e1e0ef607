"""Contrastive pretraining: two views of a stay should find each other in the batch (InfoNCE)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from crossward.networks.batch import Batch, Tokens
from crossward.networks.network import Network
from crossward.objectives.hiding import hide_parts


def info_nce(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    """The cross-entropy of picking each row's partner by cosine similarity, both ways."""
    similarity = functional.normalize(first) @ functional.normalize(second).T / temperature
    partner = torch.arange(len(first), device=first.device)
    both_ways = [functional.cross_entropy(logits, partner) for logits in (similarity, similarity.T)]
    return torch.stack(both_ways).mean()


class ContrastiveViews(nn.Module):
    """The views are a random halving of the tokens, so they cannot match by sharing one.

    Each also loses half of every recording.
    """

    def __init__(self, width: int, temperature: float) -> None:
        super().__init__()
        self.temperature = temperature
        self.project = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)
        )

    def forward(self, network: Network, batch: Batch) -> dict[str, Tensor]:
        def view(kept: Tensor) -> Tensor:
            pieces = {number: hide_parts(p, 0.5).visible for number, p in batch.pieces.items()}
            return self.project(network.encode(Batch(batch.tokens.where(kept), pieces)))

        half = torch.rand(len(batch.tokens.code)) < 0.5
        first, second = view(half), view(~half)
        # Less log(rows), the loss of a blind guess, so that batches of any size compare.
        return {"info_nce": info_nce(first, second, self.temperature) - math.log(batch.rows)}

    def blind_losses(self, training: Tokens, unseen: Tokens) -> dict[str, float]:
        return {"info_nce": 0.0}
