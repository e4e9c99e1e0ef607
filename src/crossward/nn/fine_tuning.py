"""Training a network on a little more, held near its weights (L2-SP; Li, Grandvalet and Davoine, 2018)."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from crossward.nn.augmentation import regularised
from crossward.nn.batch import Source
from crossward.nn.network import Network
from crossward.nn.problems import laid_out
from crossward.nn.settings import TrainingSettings
from crossward.nn.trainer import Trainer

EPOCHS, FEWEST_STEPS, MOST_STEPS, BATCH = 6, 30, 150, 256
PACE = 1.0  # the learning rate, times the network's width
FREEDOM = 20.0  # the prior SD of a weight's change, as a share of the size of its layer's weights


class _NearItsWeights:
    chances = None

    def __init__(
        self, network: Network, source: Source, target: Tensor, line: Callable[[Tensor], Tensor]
    ) -> None:
        self.model: nn.Module = network
        self.network, self.target, self.line = network, target, line
        self.source = source if network.is_large else laid_out(source, network, "auto")
        self.rows, self.settings = source.rows, TrainingSettings()
        self.anchors = [
            (w, w.detach().clone(), 1 / (FREEDOM**2 * float(w.detach().square().mean()) + 1e-4))
            for w in network.parameters()
            if w.requires_grad and w.numel()
        ]

    def loss(self, rows: Tensor, ramp: float) -> tuple[Tensor, dict[str, Tensor]]:
        logits = self.line(
            self.network(regularised(self.source.take(rows), self.settings))[1].cpu()
        )
        away = sum(weight * (w - start).square().sum() for w, start, weight in self.anchors)
        return self.network.outcome.loss(logits, self.target[rows]).mean().to(
            self.network.device
        ) + away / (2 * self.rows), {}

    def validate(self, model: nn.Module) -> float:
        raise TypeError("Fine-tuning takes a fixed number of steps.")


def fine_tuned(
    network: Network, source: Source, target: Tensor, line: Callable[[Tensor], Tensor]
) -> Network:
    """A copy. `line` calibrates its logits. The embedding keeps the scale that it had in training."""
    problem = _NearItsWeights(copy.deepcopy(network).eval(), source, target, line)
    settings = problem.settings.model_copy(update={"weight_decay": 0.0})
    trainer = Trainer(problem, settings, PACE / network.project.in_features)
    size = min(BATCH // 8 if network.fusion or network.causal else BATCH, source.rows)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        for step in range(min(max(EPOCHS * source.rows // size, FEWEST_STEPS), MOST_STEPS)):
            trainer.take(step + 1, torch.randperm(source.rows)[:size], 1.0)
    problem.network.load_state_dict(trainer.averaged().state_dict())
    return problem.network
