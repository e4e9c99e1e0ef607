"""Run under torchrun: a batch that is split between processes, against the same batch in one."""

import sys
from dataclasses import dataclass

import torch

# Imported after the process group is made, it keeps gloo's threads alive, and they can abort the exit.
import torch.distributed.nn

from crossward.nn.batch import Batch, Source, Tokens, TokenSpace
from crossward.nn.distributed import average_gradients, sharing
from crossward.nn.network import Network
from crossward.nn.objectives import Objective
from crossward.nn.objectives.adversaries import (
    AlternatingAdversary,
    BestResponse,
    EnvironmentClassifier,
    ReversalAdversary,
)
from crossward.nn.objectives.invariant_risk import EqualGradients, OptimalWeights
from crossward.nn.objectives.rivals import CoralPenalty, IRMPenalty, RiskVariance, WorstGroupRisk
from crossward.nn.objectives.supervised import SupervisedRisk
from crossward.nn.problems import Labelled, OutcomeProblem
from crossward.nn.settings import NetworkSettings, TrainingSettings

ROWS, CODES = 201, 6
OBJECTIVES = {
    # A smaller ridge magnifies float32's rounding in the inner fits, which is not what is tested.
    "default": lambda: (SupervisedRisk(), BestResponse(ridge=0.05), OptimalWeights(ridge=0.05)),
    "paper": lambda: (
        SupervisedRisk(equal=True),
        AlternatingAdversary(EnvironmentClassifier(8, 3)),
        EqualGradients(),
    ),
    "rivals": lambda: (
        WorstGroupRisk(3, 0.5),
        IRMPenalty(),
        CoralPenalty(),
        RiskVariance(),
        ReversalAdversary(EnvironmentClassifier(8, 3)),
    ),
}


@dataclass
class Stays(Source):
    tokens: Tokens
    rows: int = ROWS

    def take(self, rows):
        return Batch(self.tokens.take(rows))


def loss_and_gradients(objective, encoder, device, rows):
    torch.manual_seed(0)
    row, code = (torch.rand(ROWS, CODES) < 0.7).nonzero().T.contiguous()
    tokens = Tokens(
        ROWS, row, code, torch.randn(len(row), 2), *torch.rand(2, len(row)), torch.ones(len(row))
    )
    # The first process has no rows of the last environment, and the second none of the first.
    data = Labelled(Stays(tokens), (torch.rand(ROWS) < 0.4).float(), torch.arange(ROWS) * 3 // ROWS)
    data = data._replace(subject=torch.arange(ROWS) % (ROWS - 9))  # some have a row in each process
    network = Network(
        TokenSpace(CODES, 4, 2), NetworkSettings(encoder=encoder, width=16, embedding=8, dropout=0)
    )
    risk, *penalties = OBJECTIVES[objective]()
    named = {str(number): (0.5, penalty) for number, penalty in enumerate(penalties)}
    quiet = TrainingSettings(jitter=0, drop_tokens=0, drop_codes=0)
    problem = OutcomeProblem(network.place(device), Objective(risk, named), data, data, None, quiet)
    loss, terms = problem.loss(rows, 1.0)
    assert len(terms) == 1 + len(penalties)
    weights = [weight for weight in problem.model.parameters() if weight.requires_grad]
    gradients = average_gradients(weights, torch.autograd.grad(loss, weights))
    return torch.cat([loss.detach()[None], *(own.flatten() for own in gradients)]).cpu()


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    rank, rows = torch.distributed.get_rank(), torch.arange(ROWS)
    for objective in OBJECTIVES:
        for encoder in ("per_code", "transformer"):
            alone = loss_and_gradients(objective, encoder, sys.argv[1], rows)
            with sharing():
                together = loss_and_gradients(
                    objective, encoder, sys.argv[1], rows.tensor_split(2)[rank]
                )
            print(
                f"{float((alone - together).abs().max())} {float(alone[1:].abs().max())}\n",
                end="",
                flush=True,
            )
    torch.distributed.destroy_process_group()
