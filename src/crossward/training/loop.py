"""Gradient descent with an average of the weights and early stopping."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor, nn

from crossward.errors import TrainingError
from crossward.training.settings import TrainingSettings

WARM_UP_STEPS = 20
LARGEST_GRADIENT = 5.0


class Problem(Protocol):
    """What is minimised. `model` holds every weight that is trained."""

    model: nn.Module
    rows: int

    @property
    def chances(self) -> Tensor | None:
        """How likely each row is to be drawn, if not once an epoch."""

    def loss(self, rows: Tensor, ramp: float) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss on these rows, and those of its terms that acted, by name."""

    def validate(self, model: nn.Module) -> float:
        """The loss of a copy of `model` on rows that it does not train on."""


@dataclass
class History:
    """Each term's mean between checks, and the share of steps in which it acted."""

    checks: list[dict[str, float]] = field(default_factory=list)
    acted: dict[str, float] = field(default_factory=dict)
    best_step: int = 0


def minimise(
    problem: Problem,
    settings: TrainingSettings,
    learning_rate: float,
    progress: Callable[[float], None],
) -> History:
    """Train `problem.model` in place, and leave it at its best averaged weights."""
    model = problem.model
    batches_an_epoch = math.ceil(problem.rows / settings.batch_size)
    steps = min(settings.max_steps, settings.max_epochs * batches_an_epoch)
    ramp_steps = min(settings.ramp_steps, steps // 3)
    check_every = max(settings.check_every, batches_an_epoch // 4)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    paces = sorted({getattr(weight, "pace", 1.0) for weight in weights})
    groups = [
        {"params": [w for w in weights if getattr(w, "pace", 1.0) == p], "pace": p} for p in paces
    ]
    optimiser = torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)
    averaged = copy.deepcopy(model).eval()

    history = History()
    terms: dict[str, list[float]] = defaultdict(list)
    acted: dict[str, int] = defaultdict(int)
    best_loss, best_state, stale = math.inf, averaged.state_dict(), 0
    model.train()
    for step, rows in zip(range(1, steps + 1), _batches(problem, batches_an_epoch), strict=False):
        for group in optimiser.param_groups:
            group["lr"] = group["pace"] * learning_rate * min(1, step / WARM_UP_STEPS)
        optimiser.zero_grad()
        loss, parts = problem.loss(rows, min(1.0, step / max(ramp_steps, 1)))
        _require_finite(float(loss.detach()), "loss", step)
        loss.backward()
        _require_finite(
            float(nn.utils.clip_grad_norm_(weights, LARGEST_GRADIENT)), "gradient", step
        )
        optimiser.step()
        _update_average(averaged, model, min(settings.average, step / (step + 2)))
        for name, value in parts.items():
            terms[name].append(float(value.detach()))
            acted[name] += 1
        progress(step / steps)

        if step % check_every and step < steps:
            continue
        validation = problem.validate(averaged)
        _require_finite(validation, "validation loss", step)
        means = {name: sum(values) / len(values) for name, values in terms.items()}
        history.checks.append({"step": step, "validation": validation, **means})
        terms.clear()
        # Weights from before the penalties reach full strength are not the method's.
        if step < ramp_steps:
            continue
        if validation < best_loss:
            best_loss, best_state, stale = validation, copy.deepcopy(averaged.state_dict()), 0
            history.best_step = step
        elif (stale := stale + 1) >= settings.patience:
            break

    history.acted = {name: count / step for name, count in acted.items()}
    model.load_state_dict(best_state)
    model.eval()
    return history


def _batches(problem: Problem, batches_an_epoch: int) -> Iterator[Tensor]:
    """Batches of nearly equal size, since the penalties are unreliable on a short last one."""
    while True:
        rows, chances = problem.rows, problem.chances
        order = (
            torch.randperm(rows) if chances is None else chances.multinomial(rows, replacement=True)
        )
        yield from order.tensor_split(batches_an_epoch)


@torch.no_grad()
def _update_average(averaged: nn.Module, model: nn.Module, decay: float) -> None:
    for mean, weight in zip(averaged.parameters(), model.parameters(), strict=True):
        mean.lerp_(weight, 1 - decay)


def _require_finite(value: float, what: str, step: int) -> None:
    if not math.isfinite(value):
        raise TrainingError(
            f"The {what} became {value} at step {step}, so training stopped before it could change "
            "the weights. Lower training.learning_rate or the weights of the penalties."
        )
