"""What all neural methods share: one network, one regularisation and one stopping rule."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import torch
from safetensors.torch import load_file, save

from crossward.cohort.examples import Examples
from crossward.cohort.shards import ShardedExamples
from crossward.features.batches import Batches, encoder_for
from crossward.features.fitted import Features
from crossward.features.token_shards import map_tokens, write_tokens
from crossward.features.tokens import Tokeniser
from crossward.methods.contract import Job, Method, Prediction
from crossward.methods.settings import SearchSpace
from crossward.networks.attribution import modality_contributions, token_contributions
from crossward.networks.batch import Source, TokenSpace
from crossward.networks.devices import repeatable, trains_in_bfloat16
from crossward.networks.network import Network
from crossward.networks.processes import sharing
from crossward.networks.settings import NetworkSettings
from crossward.objectives.supervised import SupervisedRisk
from crossward.outputs import staged
from crossward.training.loop import History, minimise
from crossward.training.problems import Labelled, Objective, OutcomeProblem, PretrainingProblem
from crossward.training.randomisation import PracticeNoise
from crossward.training.settings import TrainingSettings

SHARED_SEARCH: SearchSpace = {
    "training.learning_rate": (3e-4, 1e-3, 3e-3, 1e-2),
    "training.group_lasso": (0.03, 0.1, 0.3, 1.0),
    "training.shrinkage": (0.0, 0.25, 1.0),
    "training.drop_codes": (0.0, 0.1, 0.2, 0.3),
    "training.jitter": (0.2, 0.4, 0.7),
}

MEASURED_TOKENS = 5_000_000

PretrainingTask = Callable[[Job, TokenSpace, Source], Any]


@dataclass(frozen=True)
class NeuralPredictor:
    features: Features
    tokeniser: Tokeniser
    network: Network

    def predict(self, examples: Examples) -> Prediction:
        with sharing(False), repeatable(self.network.device):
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
        }
        (folder / "network.json").write_text(json.dumps(shape, indent=1), encoding="utf-8")
        (folder / "network.safetensors").write_bytes(
            save({name: t.cpu() for name, t in self.network.state_dict().items()})
        )

    @classmethod
    def load(cls, folder: Path, features: Features, device: str) -> "NeuralPredictor":
        shape = json.loads((folder / "network.json").read_bytes())
        settings = NetworkSettings.model_validate(shape.pop("settings"))
        tokeniser = Tokeniser(features.vocabulary, settings, **shape)
        with torch.random.fork_rng(devices=[]):  # the caller's random state is not ours to move
            network = _network(features, tokeniser)
        network.load_state_dict(load_file(folder / "network.safetensors"))
        return cls(features, tokeniser, network.place(device))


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
        reads=tuple(sorted({"network", "objective", *(name.split(".")[0] for name in search)})),
        cost=10 if pretraining else 5,
    )


def _fit(
    job: Job, build_objective: Callable[[Job], Objective], pretraining: PretrainingTask | None
) -> NeuralPredictor:
    settings = job.settings
    tokeniser = Tokeniser.fit(job.training, job.features.vocabulary, settings.network)
    training, validation = (
        Labelled(
            _batches(job, examples, tokeniser),
            torch.tensor(examples.labels, dtype=torch.float32),
            torch.tensor(environment, dtype=torch.long),
        )
        for examples, environment in (
            (job.training, job.environment),
            (job.validation, job.validation_environment),
        )
    )
    with torch.random.fork_rng(devices=[]), ExitStack() as stack:
        torch.default_generator.manual_seed(job.seed)
        network = _network(job.features, tokeniser).place(settings.training.device)
        network.accumulate = settings.training.accumulate
        network.low_precision = trains_in_bfloat16(
            settings.training.precision, network.device, settings.network.width
        )
        # Some pretrained models have a step with no repeatable gradient on a GPU.
        stack.enter_context(repeatable(network.device, strict=not settings.images.fine_tune))
        done = 0.5 if pretraining else 0.0
        if pretraining:
            unlabelled = _batches(job, job.unlabelled, tokeniser)
            task = pretraining(job, tokeniser.space, unlabelled)
            _pretrain(job, network, task, unlabelled, validation.source)
        network.head.weight.data *= 0.3  # so that the first risks lie near the outcome rate
        torch.nn.init.constant_(network.head.bias, float(training.label.mean().logit()))

        objective = build_objective(job)
        if job.environments < 2:
            objective = Objective(objective.risk, {})
        noise = None
        if any(objective.randomisation) and tokeniser.space.codes:
            rows = _some_rows(training.source)
            noise = PracticeNoise.measure(
                training.source.tokens.take(rows),
                tokeniser.space.codes,
                training.label[rows],
                training.environment[rows],
                objective.randomisation,
            )
            job.notes["habits"] = [job.features.vocabulary.codes[n] for n in noise.habits.nonzero()]
        problem = OutcomeProblem(network, objective, training, validation, noise, settings.training)
        history = _minimise(job, problem, settings.training, "outcome", (done, 1.0))
    job.notes.update(
        checks=history.checks,
        best_step=history.best_step,
        acted={name: history.acted.get(name, 0) / history.step for name in objective.penalties},
        parameters=sum(p.numel() for p in network.parameters()),
        device=f"{network.device.type}, {'bfloat16' if network.low_precision else 'float32'}",
    )
    return NeuralPredictor(job.features, tokeniser, network)


def _batches(job: Job, examples: Examples, tokeniser: Tokeniser) -> Batches:
    """Examples that lie on disk are tokenised once, to files that every method and seed then maps."""
    if not isinstance(examples, ShardedExamples) or (store := job.context.store) is None:
        return Batches(examples, job.features, tokeniser)
    shape = tokeniser.settings.model_dump(include={"tokens", "max_tokens"})
    path = store.path(
        tokens=[shape, tokeniser.window_edges, tokeniser.vocabulary.digest], rows=examples.digest
    )
    with store.claim(path):
        if not path.exists():
            with staged(path) as folder:
                write_tokens(map(tokeniser, examples.parts()), folder)
    return Batches(examples, job.features, tokeniser, map_tokens(path, tokeniser.space.summaries))


def _some_rows(source: Source) -> torch.Tensor:
    """Evenly spread, with few enough tokens to hold."""
    return torch.arange(0, source.rows, 1 + len(source.tokens.row) // MEASURED_TOKENS)


def _minimise(
    job: Job,
    problem: OutcomeProblem | PretrainingProblem,
    settings: TrainingSettings,
    name: str,
    span: tuple[float, float],
) -> History:
    """`span` is the part of the job's progress that this takes. A wider network needs smaller steps."""
    return minimise(
        problem,
        settings,
        settings.learning_rate
        or (0.32 if problem.network.is_large else 0.64) / job.settings.network.width,
        lambda share: job.progress(span[0] + (span[1] - span[0]) * share),
        job.seed,
        job.context.scratch and job.context.scratch / f"{name}.safetensors",
    )


def _pretrain(job: Job, network: Network, task: Any, training: Source, unseen: Source) -> None:
    limits = {"max_steps": job.settings.pretraining.steps, "ramp_steps": 0}
    problem = PretrainingProblem(network, task, training, unseen)
    history = _minimise(
        job, problem, job.settings.training.model_copy(update=limits), "pretraining", (0, 0.5)
    )
    job.notes["pretraining"] = {
        "rows": training.rows,
        "checks": history.checks,
        "unseen": problem.unseen_losses(problem.model),
        "blind": task.blind_losses(
            *(source.tokens.take(_some_rows(source)) for source in (training, unseen))
        ),
    }
