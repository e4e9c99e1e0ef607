"""What all neural methods share: one network, one regularisation and one stopping rule."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save

from crossward.cohort.examples import Examples
from crossward.features.tokens import Tokeniser
from crossward.features.vocabulary import Vocabulary
from crossward.methods.contract import Job, Method, Prediction
from crossward.methods.settings import SearchSpace
from crossward.networks.batch import Tokens, TokenSpace
from crossward.networks.network import Network
from crossward.networks.settings import NetworkSettings
from crossward.objectives.supervised import SupervisedRisk
from crossward.training.loop import minimise
from crossward.training.problems import Labelled, Objective, OutcomeProblem, PretrainingProblem
from crossward.training.randomisation import PracticeNoise

SHARED_SEARCH: SearchSpace = {
    "training.learning_rate": (3e-4, 1e-3, 3e-3, 1e-2),
    "training.group_lasso": (0.3, 1.0, 2.0, 4.0),
    "training.drop_codes": (0.0, 0.1, 0.2, 0.3),
    "network.dropout": (0.0, 0.1, 0.3),
}

PretrainingTask = Callable[[Job, TokenSpace], Any]


@dataclass(frozen=True)
class NeuralPredictor:
    tokeniser: Tokeniser
    network: Network

    def predict(self, examples: Examples) -> Prediction:
        h, logits = self.network.infer(self.tokeniser(examples))
        return Prediction(logits.numpy(), h.numpy())

    def save(self, folder: Path) -> None:
        shape = {
            "settings": self.tokeniser.settings.model_dump(mode="json"),
            "window_edges": self.tokeniser.window_edges,
            "oldest_hours": self.tokeniser.oldest_hours,
        }
        (folder / "network.json").write_text(json.dumps(shape, indent=1), encoding="utf-8")
        (folder / "network.safetensors").write_bytes(save(self.network.state_dict()))

    @classmethod
    def load(cls, folder: Path, vocabulary: Vocabulary) -> "NeuralPredictor":
        shape = json.loads((folder / "network.json").read_bytes())
        settings = NetworkSettings.model_validate(shape.pop("settings"))
        tokeniser = Tokeniser(vocabulary, settings, **shape)
        network = Network(tokeniser.space, settings)
        network.load_state_dict(load_file(folder / "network.safetensors"))
        return cls(tokeniser, network)


def plain_objective(job: Job) -> Objective:
    """L_sup alone."""
    settings = job.settings.objective
    equal, summed = settings.environment_weights == "equal", settings.reduction == "sum"
    return Objective(SupervisedRisk(equal=equal, summed=summed), {})


def neural_method(
    objective: Callable[[Job], Objective] = plain_objective,
    *,
    pretraining: PretrainingTask | None = None,
    search: SearchSpace | None = None,
) -> Method:
    """A method that differs from `supervised` only in its objective or its pretraining."""
    search = SHARED_SEARCH | (search or {})
    return Method(
        fit=lambda job: _fit(job, objective, pretraining),
        load=NeuralPredictor.load,
        search=search,
        reads=tuple(sorted({"objective", *(name.split(".")[0] for name in search)})),
        cost=10 if pretraining else 5,
    )


def _fit(
    job: Job, build_objective: Callable[[Job], Objective], pretraining: PretrainingTask | None
) -> NeuralPredictor:
    settings = job.settings
    tokeniser = Tokeniser.fit(job.training, job.vocabulary, settings.network)
    training, validation = (
        Labelled(tokeniser(examples), torch.tensor(examples.labels, dtype=torch.float32))
        for examples in (job.training, job.validation)
    )
    environment = torch.tensor(job.environment, dtype=torch.long)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(job.seed)
        network = Network(tokeniser.space, settings.network)
        done = 0.5 if pretraining else 0.0
        if pretraining:
            task = pretraining(job, tokeniser.space)
            _pretrain(job, network, task, tokeniser(job.unlabelled), validation.tokens)
        network.head.weight.data *= 0.3  # so that the first risks lie near the outcome rate
        torch.nn.init.constant_(network.head.bias, float(training.label.mean().logit()))

        objective = build_objective(job)
        if job.environments < 2:
            objective = replace(objective, penalties={}, randomisation=0.0)
        noise = None
        if objective.randomisation:
            noise = PracticeNoise.measure(
                training.tokens,
                tokeniser.space.codes,
                training.label,
                environment,
                objective.randomisation,
            )
        problem = OutcomeProblem(
            network, objective, training, environment, validation, noise, settings.training
        )
        history = minimise(
            problem, settings.training, lambda share: job.progress(done + (1 - done) * share)
        )
    history.acted = {name: history.acted.get(name, 0.0) for name in objective.penalties}
    job.notes.update(asdict(history), parameters=sum(p.numel() for p in network.parameters()))
    return NeuralPredictor(tokeniser, network)


def _pretrain(job: Job, network: Network, task: Any, training: Tokens, unseen: Tokens) -> None:
    limits = {"max_steps": job.settings.pretraining.steps, "ramp_steps": 0}
    problem = PretrainingProblem(network, task, training, unseen)
    history = minimise(
        problem,
        job.settings.training.model_copy(update=limits),
        lambda share: job.progress(share / 2),
    )
    job.notes["pretraining"] = {
        "rows": training.rows,
        "checks": history.checks,
        "unseen": problem.unseen_losses(problem.model),
        "blind": task.blind_losses(training, unseen),
    }
