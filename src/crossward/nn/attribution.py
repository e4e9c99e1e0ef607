"""Integrated gradients: each token's part in a sum of logits, from a stay with nothing recorded."""

import numpy as np
import torch
from torch import Tensor

from crossward.nn.batch import Batch
from crossward.nn.encoders.record import PerCodeEncoder
from crossward.nn.network import Network

STEPS = 16


def token_contributions(network: Network, batch: Batch, direction: Tensor) -> tuple[Tensor, Tensor]:
    """For each token, the part of its values and the part of its being there."""
    tokens, direction = batch.tokens.to(network.device), direction.to(network.device)
    with torch.no_grad():
        blank = getattr(network.encoder, "blank", 0.0)  # the token that says nothing
        whole = network.embedding(tokens) - blank
        measured = network.embedding.measured(tokens) - blank
    # This encoder begins by adding up each row's tokens, so they all have the gradient of their sum.
    is_sum, encoder = isinstance(network.encoder, PerCodeEncoder), network.encoder
    end = (
        whole.new_zeros(tokens.rows, whole.shape[1]).index_add_(0, tokens.row, whole)
        if is_sum
        else whole
    )
    gradient = torch.zeros_like(end)
    for node, weight in zip(*np.polynomial.legendre.leggauss(STEPS), strict=True):
        x = (blank + end * float(node + 1) / 2).requires_grad_()
        with torch.enable_grad():
            record = encoder.from_sum(x) if is_sum else encoder(x, tokens)
            logits = network.read(network.fuse(record, Batch(tokens)))[1]
            gradient += torch.autograd.grad((logits * direction).sum(), x)[0] * float(weight) / 2
    gradient = gradient.index_select(0, tokens.row) if is_sum else gradient
    of_whole, of_measured = (torch.linalg.vecdot(gradient, own).cpu() for own in (whole, measured))
    return of_whole - of_measured, of_measured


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
