"""Integrated gradients: each token's part in a sum of logits, from a stay with nothing recorded."""

import numpy as np
import torch
from torch import Tensor

from crossward.nn.batch import Batch
from crossward.nn.network import Network

STEPS = 16


def token_contributions(network: Network, batch: Batch, direction: Tensor) -> tuple[Tensor, Tensor]:
    """For each token, the part of its values and the part of its being there."""
    tokens, direction = batch.tokens.to(network.device), direction.to(network.device)
    with torch.no_grad():
        blank = getattr(network.encoder, "blank", 0.0)  # the token that says nothing
        whole = network.embedding(tokens) - blank
        measured = network.embedding.measured(tokens) - blank
    gradient = torch.zeros_like(whole)
    for node, weight in zip(*np.polynomial.legendre.leggauss(STEPS), strict=True):
        x = (blank + whole * float(node + 1) / 2).requires_grad_()
        with torch.enable_grad():
            logits = network.read(network.fuse(network.encoder(x, tokens), Batch(tokens)))[1]
            gradient += torch.autograd.grad((logits * direction).sum(), x)[0] * float(weight) / 2
    return (gradient * (whole - measured)).sum(1).cpu(), (gradient * measured).sum(1).cpu()


@torch.no_grad()
def modality_contributions(network: Network, batch: Batch, direction: Tensor) -> dict[int, Tensor]:
    """For each row, what each modality adds to the record and the modalities before it."""
    found, pieces = {}, {}
    before = network(Batch(batch.tokens))[1] if batch.pieces else None
    for number, own in batch.pieces.items():
        pieces[number] = own
        after = network(Batch(batch.tokens, pieces))[1]
        found[number] = ((after - before).cpu() * direction).view(batch.rows, -1).sum(1)
        before = after
    return found
