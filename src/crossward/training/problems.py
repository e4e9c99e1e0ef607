"""The two things that a network is trained for: the outcome, and a pretraining task."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from crossward.networks.batch import Tokens
from crossward.networks.network import PREDICTION_ROWS, Network
from crossward.objectives.outputs import Outputs
from crossward.objectives.supervised import row_losses
from crossward.training.dropping import drop_at_random, jitter
from crossward.training.settings import TrainingSettings


class Labelled(NamedTuple):
    tokens: Tokens
    label: Tensor


@dataclass(frozen=True)
class Objective:
    """A risk, plus named penalties with their weights."""

    risk: nn.Module
    penalties: dict[str, tuple[float, nn.Module]]
    randomisation: float = 0.0


class OutcomeProblem:
    def __init__(
        self,
        network: Network,
        objective: Objective,
        training: Labelled,
        environment: Tensor,
        validation: Labelled,
        noise: Callable[[Tokens], Tokens] | None,
        settings: TrainingSettings,
    ) -> None:
        self.network, self.objective, self.noise, self.settings = (
            network,
            objective,
            noise,
            settings,
        )
        self.training, self.environment, self.validation = training, environment, validation
        penalties = nn.ModuleList(penalty for _, penalty in objective.penalties.values())
        self.model: nn.Module = nn.ModuleDict({"network": network, "penalties": penalties})
        self.rows = training.tokens.rows
        self.scale_sample = training.tokens.take(
            torch.randperm(self.rows)[: 2 * settings.batch_size]
        )
        # The noise in the gradient, so that one setting suits any number of rows and outcomes.
        self.lasso = settings.group_lasso * float(training.label.var() / self.rows) ** 0.5

    def loss(self, rows: Tensor, ramp: float) -> tuple[Tensor, dict[str, Tensor]]:
        settings = self.settings
        tokens = self.training.tokens.take(rows)
        tokens = drop_at_random(tokens, settings.drop_tokens, settings.drop_codes)
        tokens = jitter(tokens, settings.jitter)
        h, logits = self.network(self.noise(tokens) if self.noise else tokens)
        outputs = Outputs(h, logits, self.training.label[rows], self.environment[rows])
        terms = {"risk": self.objective.risk(outputs)}
        loss = terms["risk"] + ramp * self.lasso * self.network.embedding.group_lasso()
        if not loss.isfinite():  # the penalties' solvers would fail on it with a less useful error
            return loss, terms
        for name, (weight, penalty) in self.objective.penalties.items():
            if (value := penalty(outputs)) is not None:
                terms[name] = value
                loss = loss + ramp * weight * value
        return loss, terms

    def validate(self, model: Any) -> float:
        model["network"].fix_scale(self.scale_sample)
        _, logits = model["network"].infer(self.validation.tokens)
        return float(row_losses(logits, self.validation.label).mean())


class PretrainingProblem:
    """`task` maps a network and tokens to named losses."""

    def __init__(self, network: Network, task: nn.Module, training: Tokens, unseen: Tokens) -> None:
        self.network, self.task, self.training, self.unseen = network, task, training, unseen
        self.model: nn.Module = nn.ModuleDict({"network": network, "task": task})
        self.rows = training.rows

    def loss(self, rows: Tensor, ramp: float) -> tuple[Tensor, dict[str, Tensor]]:
        terms = self.task(self.network, self.training.take(rows))
        return torch.stack(list(terms.values())).sum(), terms

    def validate(self, model: nn.Module) -> float:
        return sum(self.unseen_losses(model).values())

    @torch.no_grad()
    def unseen_losses(self, model: Any) -> dict[str, float]:
        losses: dict[str, float] = {}
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # the same tokens are hidden at every check
            for rows in torch.randperm(self.unseen.rows).split(PREDICTION_ROWS):
                for name, loss in model["task"](model["network"], self.unseen.take(rows)).items():
                    losses[name] = losses.get(name, 0) + float(loss) * len(rows) / self.unseen.rows
        return losses
