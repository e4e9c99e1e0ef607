"""What all neural methods share: one network, one regularisation and one stopping rule."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl
import torch
from safetensors.torch import load_file, save

from crossward.cohort.examples import Examples
from crossward.features.batches import Batches, encoder_for
from crossward.features.fitted import Features
from crossward.features.tokens import Tokeniser
from crossward.methods.contract import Job, Method, Prediction
from crossward.methods.settings import SearchSpace
from crossward.networks.attribution import modality_contributions, token_contributions
from crossward.networks.batch import Source, TokenSpace
from crossward.networks.network import Network
from crossward.networks.settings import NetworkSettings
from crossward.objectives.supervised import SupervisedRisk
from crossward.training.loop import minimise
from crossward.training.problems import Labelled, Objective, OutcomeProblem, PretrainingProblem
from crossward.training.randomisation import PracticeNoise

SHARED_SEARCH: SearchSpace = {
    "training.learning_rate": (3e-4, 1e-3, 3e-3, 1e-2),
    "training.group_lasso": (0.05, 0.2, 0.6, 2.0),
    "training.drop_codes": (0.0, 0.1, 0.2, 0.3),
    "network.dropout": (0.0, 0.1, 0.3),
}

PretrainingTask = Callable[[Job, TokenSpace, Source], Any]


@dataclass(frozen=True)
class NeuralPredictor:
    features: Features
    tokeniser: Tokeniser
    network: Network

    def predict(self, examples: Examples) -> Prediction:
        h, logits = self.network.infer(Batches(examples, self.features, self.tokeniser))
        return Prediction(logits.numpy(), h.numpy())

    def attribute(self, examples: Examples) -> pl.DataFrame:
        source, found = Batches(examples, self.features, self.tokeniser), []
        codes = pl.Series(self.features.vocabulary.codes, dtype=pl.String)
        self.network.eval()
        for rows in torch.arange(source.rows).split(self.network.rows_at_once):
            batch = source.take(rows)
            value, measured = token_contributions(self.network, batch)
            row, code = rows[batch.tokens.row].numpy(), codes.gather(batch.tokens.code.numpy())
            found.append(
                {"row": row, "code": code, "value": value.numpy(), "measured": measured.numpy()}
            )
            for number, part in modality_contributions(self.network, batch).items():
                name = self.features.modalities[number].name
                found.append(
                    {"row": rows.numpy(), "code": name, "value": part.numpy(), "measured": 0.0}
                )
        types: Any = {"row": pl.UInt32, "value": pl.Float64, "measured": pl.Float64}
        return pl.concat(pl.DataFrame(part).cast(types) for part in found)

    def save(self, folder: Path) -> None:
        shape = {
            "settings": self.tokeniser.settings.model_dump(mode="json"),
            "window_edges": self.tokeniser.window_edges,
            "oldest_hours": self.tokeniser.oldest_hours,
        }
        (folder / "network.json").write_text(json.dumps(shape, indent=1), encoding="utf-8")
        (folder / "network.safetensors").write_bytes(save(self.network.state_dict()))

    @classmethod
    def load(cls, folder: Path, features: Features) -> "NeuralPredictor":
        shape = json.loads((folder / "network.json").read_bytes())
        settings = NetworkSettings.model_validate(shape.pop("settings"))
        tokeniser = Tokeniser(features.vocabulary, settings, **shape)
        network = _network(features, tokeniser)
        network.load_state_dict(load_file(folder / "network.safetensors"))
        return cls(features, tokeniser, network)


def _network(features: Features, tokeniser: Tokeniser) -> Network:
    encoders = [encoder_for(modality, tokeniser.settings) for modality in features.modalities]
    return Network(tokeniser.space, tokeniser.settings, encoders)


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
    tokeniser = Tokeniser.fit(job.training, job.features.vocabulary, settings.network)
    training, validation = (
        Labelled(
            Batches(examples, job.features, tokeniser),
            torch.tensor(examples.labels, dtype=torch.float32),
            torch.tensor(environment, dtype=torch.long),
        )
        for examples, environment in (
            (job.training, job.environment),
            (job.validation, job.validation_environment),
        )
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(job.seed)
        network = _network(job.features, tokeniser)
        done = 0.5 if pretraining else 0.0
        if pretraining:
            unlabelled = Batches(job.unlabelled, job.features, tokeniser)
            task = pretraining(job, tokeniser.space, unlabelled)
            _pretrain(job, network, task, unlabelled, validation.source)
        network.head.weight.data *= 0.3  # so that the first risks lie near the outcome rate
        torch.nn.init.constant_(network.head.bias, float(training.label.mean().logit()))

        objective = build_objective(job)
        if job.environments < 2:
            objective = replace(
                objective, penalties={}, randomisation=0.0, device_randomisation=0.0
            )
        noise = None
        if objective.randomisation and tokeniser.space.codes:
            noise = PracticeNoise.measure(
                training.source.tokens,
                tokeniser.space.codes,
                training.label,
                training.environment,
                objective.randomisation,
            )
        problem = OutcomeProblem(network, objective, training, validation, noise, settings.training)
        history = minimise(
            problem,
            settings.training,
            _learning_rate(job),
            lambda share: job.progress(done + (1 - done) * share),
        )
    history.acted = {name: history.acted.get(name, 0.0) for name in objective.penalties}
    job.notes.update(asdict(history), parameters=sum(p.numel() for p in network.parameters()))
    return NeuralPredictor(job.features, tokeniser, network)


def _learning_rate(job: Job) -> float:
    """A wider network needs smaller steps, and so do the encoders of recordings."""
    usual = 0.32 / job.settings.network.width / (2 if job.features.modalities else 1)
    return job.settings.training.learning_rate or usual


def _pretrain(job: Job, network: Network, task: Any, training: Source, unseen: Source) -> None:
    limits = {"max_steps": job.settings.pretraining.steps, "ramp_steps": 0}
    problem = PretrainingProblem(network, task, training, unseen)
    history = minimise(
        problem,
        job.settings.training.model_copy(update=limits),
        _learning_rate(job),
        lambda share: job.progress(share / 2),
    )
    job.notes["pretraining"] = {
        "rows": training.rows,
        "checks": history.checks,
        "unseen": problem.unseen_losses(problem.model),
        "blind": task.blind_losses(training.tokens, unseen.tokens),
    }
