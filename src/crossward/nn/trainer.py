"""Gradient descent with an average of the weights and early stopping."""

import copy
import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from crossward.errors import TrainingError
from crossward.nn.checkpoints import Checkpoint
from crossward.nn.devices import set_seed
from crossward.nn.distributed import average_gradients, rank_and_size
from crossward.nn.settings import TrainingSettings
from crossward.progress import OnProgress

log = logging.getLogger(__name__)

WARM_UP_STEPS = 20
LONGEST_RAMP_EPOCHS = 20  # stopping waits for the ramp, and a small cohort is soon learned by heart
LARGEST_GRADIENT = 5.0
ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "amsgrad": False,
    "maximize": False,
}


class Problem(Protocol):
    """What is minimised. `model` holds every weight that is trained."""

    model: nn.Module
    rows: int  # or stays, if those are what is drawn

    @property
    def chances(self) -> Tensor | None:
        """How likely each row is to be drawn, if not once an epoch."""

    def loss(self, rows: Tensor, ramp: float) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss on these rows and the other processes', and those of its terms that acted."""

    def validate(self, model: nn.Module) -> float:
        """The loss of a copy of `model` on rows that it does not train on."""


@dataclass
class History:
    """Each term's mean between checks, and the steps in which it acted."""

    step: int = 0
    checks: list[dict[str, float]] = field(default_factory=list)
    terms: dict[str, list[float]] = field(default_factory=dict)  # since the last check
    acted: dict[str, int] = field(default_factory=dict)
    best_step: int = 0
    best_loss: float = math.inf
    stale: int = 0  # checks since the best


class Trainer:
    """AdamW and the average of the weights, one step at a time.

    It calls the optimiser's function, since the class takes a second to import and slows a small step.
    """

    def __init__(self, problem: Problem, settings: TrainingSettings, learning_rate: float) -> None:
        self.problem, self.settings, self.learning_rate = problem, settings, learning_rate
        self.average = copy.deepcopy(problem.model).eval()
        trained = [
            pair
            for pair in zip(problem.model.parameters(), self.average.parameters(), strict=True)
            if pair[0].requires_grad
        ]
        self.weights: list[Tensor] = [w for w, _ in trained]
        self._means = [mean.detach() for _, mean in trained]
        # For each weight: the mean gradient, the mean square, and the number of steps.
        self._state = [
            (torch.zeros_like(w), torch.zeros_like(w), w.new_zeros(())) for w in self.weights
        ]
        self.state = nn.ParameterList(
            nn.Parameter(x, requires_grad=False) for own in self._state for x in own
        )

    def averaged(self) -> nn.Module:
        for mean, own in zip(self.average.buffers(), self.problem.model.buffers(), strict=True):
            mean.copy_(own)
        return self.average

    def take(self, step: int, rows: Tensor, ramp: float) -> dict[str, float]:
        """`rows` is the whole batch, of which each process takes its part. It waits for a GPU once."""
        rank, size = rank_and_size()
        loss, terms = self.problem.loss(rows.tensor_split(size)[rank], ramp)
        gradients = average_gradients(
            self.weights, torch.autograd.grad(loss, self.weights, allow_unused=True)
        )
        with torch.no_grad():
            used = {
                number: own.contiguous() for number, own in enumerate(gradients) if own is not None
            }
            norm = torch.stack(torch._foreach_norm(list(used.values()))).norm()
            value, length, *values = torch.stack([loss, norm, *terms.values()]).tolist()
            _require_finite(value, "loss", step)
            _require_finite(length, "gradient", step)
            if length > LARGEST_GRADIENT:
                clipped = torch._foreach_mul(list(used.values()), LARGEST_GRADIENT / length)
                used = dict(zip(used, clipped, strict=True))
            self._descend(used, self.learning_rate * min(1, step / WARM_UP_STEPS))
            # An exponential moving average, with a short memory while training is young.
            torch._foreach_lerp_(
                self._means, self.weights, 1 - min(self.settings.average, step / (step + 2))
            )
        return dict(zip(terms, values, strict=True))

    def _descend(self, gradients: dict[int, Tensor], rate: float) -> None:
        by_pace = defaultdict(list)
        for number, gradient in gradients.items():
            weight = self.weights[number]
            by_pace[getattr(weight, "pace", 1.0)].append((weight, gradient, *self._state[number]))
        for pace, group in by_pace.items():
            weights, own, means, squares, steps = map(list, zip(*group, strict=True))
            adamw(
                weights,
                own,
                means,
                squares,
                [],
                steps,
                fused=True,
                lr=pace * rate,
                weight_decay=self.settings.weight_decay,
                **ADAM,
            )


def minimise(
    problem: Problem,
    settings: TrainingSettings,
    learning_rate: float,
    progress: OnProgress,
    seed: int = 0,
    saved: Path | None = None,
) -> History:
    """Train `problem.model` in place, and leave it at its best averaged weights.

    It keeps its state in the file `saved`, and goes on from there to the same result.
    """
    model, (rank, size) = problem.model, rank_and_size()
    batches_an_epoch = math.ceil(problem.rows / settings.batch_size)
    if problem.rows // batches_an_epoch < size:
        raise TrainingError(
            f"A batch has fewer rows than the {size} processes. Raise training.batch_size."
        )
    steps = min(settings.max_steps, settings.max_epochs * batches_an_epoch)
    ramp_steps = min(settings.ramp_steps, steps // 3, LONGEST_RAMP_EPOCHS * batches_an_epoch)
    check_every = max(settings.check_every, batches_an_epoch // 4)
    trainer = Trainer(problem, settings, learning_rate)
    best = copy.deepcopy(trainer.average)
    # A part of the model that trains itself, such as an adversary, keeps its own as `optimiser`.
    optimisers: Any = [m.optimiser for m in model.modules() if hasattr(m, "optimiser")]
    checkpoint = Checkpoint(
        saved,
        [model, trainer.average, trainer.state, best],
        optimisers,
        settings.checkpoint_seconds,
    )
    history = History(**checkpoint.restore())
    if history.step:
        log.info(f"Resuming the fit after step {history.step}.")

    model.train()
    batches = _batches(problem, batches_an_epoch, seed, history.step)
    while history.step < steps and history.stale < settings.patience:
        step = history.step = history.step + 1
        _seed(trainer.weights[0].device, seed, step, rank)
        for name, value in trainer.take(
            step, next(batches), min(1.0, step / max(ramp_steps, 1))
        ).items():
            history.terms.setdefault(name, []).append(value)
            history.acted[name] = history.acted.get(name, 0) + 1
        if step % check_every == 0 or step == steps:
            validation = problem.validate(trainer.averaged())
            _require_finite(validation, "validation loss", step)
            means = {name: sum(values) / len(values) for name, values in history.terms.items()}
            history.checks.append({"step": step, "validation": validation, **means})
            history.terms.clear()
            # Weights from before the penalties reach full strength are not the method's.
            history.stale += step >= ramp_steps
            if step >= ramp_steps and validation < history.best_loss:
                history.best_loss, history.best_step, history.stale = validation, step, 0
                best.load_state_dict(trainer.average.state_dict())
        checkpoint.save_if_due(vars(history))
        progress(step / steps)

    model.load_state_dict(best.state_dict())
    model.eval()
    _seed(trainer.weights[0].device, seed, 0, 0)  # what follows must not depend on any resuming
    return history


def _seed(device: torch.device, *key: int) -> None:
    set_seed(int(np.random.SeedSequence(key).generate_state(1)[0]), device)


def _batches(problem: Problem, batches_an_epoch: int, seed: int, done: int) -> Iterator[Tensor]:
    """Batches of nearly equal size, since the penalties are unreliable on a short last one."""
    epoch, skipped = divmod(done, batches_an_epoch)
    while True:
        random, rows = np.random.default_rng([seed, epoch]), problem.rows
        if problem.chances is None:
            order = random.permutation(rows)
        else:
            chances = problem.chances.double().numpy()
            order = random.choice(rows, rows, p=chances / chances.sum())
        yield from torch.from_numpy(order).tensor_split(batches_an_epoch)[skipped:]
        epoch, skipped = epoch + 1, 0


def _require_finite(value: float, what: str, step: int) -> None:
    if not math.isfinite(value):
        raise TrainingError(
            f"The {what} became {value} at step {step}, so training stopped before it could change "
            "the weights. Lower training.learning_rate or the weights of the penalties."
        )
