"""What all neural methods share: one network, one regularisation and one stopping rule."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from safetensors.torch import load, load_file, save

from crossward.cohort.examples import Examples
from crossward.cohort.shards import ShardedExamples
from crossward.methods.contract import Job, Notes, Prediction, Predictor, added_in_turn
from crossward.methods.practice import Practice, rows_apart
from crossward.metrics.recalibration import Calibrator
from crossward.nn.attribution import modality_contributions, token_contributions
from crossward.nn.batch import EventTokens, Source, Tokens
from crossward.nn.devices import (
    own_random_state,
    repeatable,
    set_seed,
    threads_of,
    trains_in_bfloat16,
)
from crossward.nn.distributed import rank_and_size, sharing
from crossward.nn.fine_tuning import fine_tuned
from crossward.nn.network import Network
from crossward.nn.objectives import Objective
from crossward.nn.objectives.supervised import SupervisedRisk
from crossward.nn.problems import Labelled, OutcomeProblem, PretrainingProblem, laid_out
from crossward.nn.randomisation import PracticeNoise
from crossward.nn.settings import NetworkSettings, TrainingSettings
from crossward.nn.trainer import History, minimise
from crossward.preprocessing.batches import Batches, encoder_for, summary_widths
from crossward.preprocessing.features import Features
from crossward.preprocessing.modalities.settings import ModalitySettings
from crossward.preprocessing.tokens import T, Tokeniser, map_tokens, write_tokens
from crossward.settings import validated

WEIGHTS = "network.safetensors"
TOKENS_EXPLAINED = 250_000  # at once


@dataclass(frozen=True)
class NeuralPredictor(Predictor):
    features: Features
    tokeniser: Tokeniser
    network: Network

    def predict(self, examples: Examples) -> Prediction:
        def make() -> Source:
            source, network = Batches(examples, self.features, self.tokeniser), self.network
            is_many = source.rows > network.rows_at_once and network.mean.dtype == torch.float32
            return (
                laid_out(source, network, "float32") if is_many and not network.is_large else source
            )

        key = self.features.key, self.tokeniser.key, self.network.device
        source = examples.remembered(key, make, briefly=True)
        with sharing(False), _running(self.network):
            h, logits = self.network.infer(source)
        return Prediction(logits.numpy(), h.numpy())

    def attribute(self, examples: Examples, direction: np.ndarray) -> pl.DataFrame:
        if self.tokeniser.causal:  # an event's gradient there is a sum over the rows that know it
            return added_in_turn(self, examples, direction, self.features.vocabulary.codes)
        source, found = Batches(examples, self.features, self.tokeniser), []
        codes = pl.Series(self.features.vocabulary.codes, dtype=pl.String)
        self.network.eval()
        weights = torch.tensor(direction, dtype=torch.float32)
        at_once = TOKENS_EXPLAINED * source.rows // max(len(source.tokens.row), 1)
        for rows in torch.arange(source.rows).split(
            max(1, min(at_once, self.network.rows_at_once))
        ):
            batch = source.take(rows)
            with _running(self.network, strict=False):
                value, measured = token_contributions(self.network, batch, weights)
                of_modalities = modality_contributions(self.network, batch, weights)
            row, code = rows[batch.tokens.row].numpy(), codes.gather(batch.tokens.code.numpy())
            found.append(
                {"row": row, "code": code, "value": value.numpy(), "measured": measured.numpy()}
            )
            for number, part in of_modalities.items():
                name = self.features.modalities[number].name
                found.append(
                    {"row": rows.numpy(), "code": name, "value": part.numpy(), "measured": 0.0}
                )
        types: Any = {"row": pl.UInt32, "value": pl.Float64, "measured": pl.Float64}
        return pl.concat(pl.DataFrame(part).cast(types) for part in found)

    def fine_tuned(self, examples: Examples, calibrator: Calibrator) -> "NeuralPredictor":
        """To these rows, whose level the `calibrator` has already."""
        intercept, slope, target = (
            torch.tensor(own, dtype=torch.float32) for own in (*calibrator, examples.targets)
        )
        source = Batches(examples, self.features, self.tokeniser)
        with sharing(False), _running(self.network, strict=False):
            network = fine_tuned(
                self.network, source, target, lambda logits: intercept + slope * logits
            )
        return replace(self, network=network)

    def save(self, folder: Path) -> None:
        shape = {
            "settings": self.tokeniser.settings.model_dump(mode="json"),
            "window_edges": self.tokeniser.window_edges,
            "causal": self.tokeniser.causal,
        }
        (folder / "network.json").write_text(json.dumps(shape, indent=1), encoding="utf-8")
        (folder / WEIGHTS).write_bytes(_weights(self.network))

    @classmethod
    def load(cls, folder: Path, features: Features, device: str) -> "NeuralPredictor":
        shape = json.loads((folder / "network.json").read_bytes())
        given = {"fusion": "attention"} | shape.pop("settings")  # format 1 has no other
        settings = validated(NetworkSettings, given, "The model's network")
        tokeniser = Tokeniser(features.vocabulary, settings, **shape)
        with own_random_state(torch.device("cpu")):
            network = _network(features, tokeniser)
        network.load_state_dict(load_file(folder / WEIGHTS))
        return cls(features, tokeniser, network.place(device).eval())


@contextmanager
def _running(network: Network, *, strict: bool = True) -> Iterator[None]:
    with threads_of(is_large=network.is_large), repeatable(network.device, strict=strict):
        yield


def _network(features: Features, tokeniser: Tokeniser) -> Network:
    encoders = [encoder_for(modality, tokeniser.settings) for modality in features.modalities]
    return Network(
        tokeniser.space,
        tokeniser.settings,
        encoders,
        features.outcome,
        summary_widths(features, tokeniser),
        causal=tokeniser.causal,
    )


def fit_network(
    job: Job, build_objective: Callable[[Job], Objective], pretraining: Callable[..., Any] | None
) -> NeuralPredictor:
    settings = job.settings
    tokeniser = Tokeniser.fit(job.training, job.features.vocabulary, settings.network)
    training, validation = (
        Labelled(
            _batches(job, examples, tokeniser),
            torch.tensor(examples.targets, dtype=torch.float32),
            torch.tensor(environment, dtype=torch.long),
        )
        for examples, environment in (
            (job.training, job.environment),
            (job.validation, job.validation_environment),
        )
    )
    subject = job.training.rows["subject"]
    if not subject.is_unique().all():
        training = training._replace(subject=(subject.rank("dense") - 1).cast(pl.Int64).to_torch())
    if job.also:
        training = training._replace(also=torch.tensor(job.also[0], dtype=torch.float32))
    with ExitStack() as stack:
        stack.enter_context(own_random_state(torch.device("cpu"), job.seed))
        network = _network(job.features, tokeniser).place(settings.training.device)
        stack.enter_context(own_random_state(network.device))
        network.accumulate = settings.training.accumulate
        network.low_precision = trains_in_bfloat16(
            settings.training.precision, network.device, settings.network.width
        )
        # Some pretrained models have a step with no repeatable gradient on a GPU.
        stack.enter_context(_running(network, strict=not settings.images.fine_tune))
        done = 0.5 if pretraining else 0.0
        if pretraining:
            unlabelled = _batches(job, job.unlabelled, tokeniser)
            task = pretraining(job, tokeniser.space, unlabelled)
            _pretrain(job, network, task, unlabelled, validation.source)
        network.head.weight.data *= 0.3  # so that the first risks lie near the outcome rate
        network.head.bias.data[:] = network.outcome.baseline(training.label)

        objective, noise = _against_practice(job, build_objective(job), training, tokeniser)

        def train() -> Notes:
            set_seed(job.seed, network.device)
            problem = OutcomeProblem(
                network, objective, training, validation, noise, settings.training
            )
            history = _minimise(job, problem, settings.training, "outcome", (done, 1.0))
            return Notes(
                checks=history.checks,
                best_step=history.best_step,
                acted={
                    name: history.acted.get(name, 0) / history.step for name in objective.penalties
                },
                parameters=sum(p.numel() for p in network.parameters()),
                device=f"{network.device.type}, {problem.precision}",
            )

        varies_devices = objective.device_randomisation and job.features.modalities
        is_plain = type(objective.risk) is SupervisedRisk and not (
            objective.penalties or noise or varies_devices
        )
        shares = is_plain and not pretraining and rank_and_size()[1] == 1
        job.notes.update(_trained_once(job, network, train) if shares else train())
    network.low_precision = False
    return NeuralPredictor(job.features, tokeniser, network.eval())


def _trained_once(job: Job, network: Network, train: Callable[[], Notes]) -> Notes:
    """Where the penalties fade to nothing, every method's fit is the supervised one."""
    sections: Any = dict.fromkeys(("network", "training", *ModalitySettings.model_fields), True)
    sections["objective"] = {"environment_weights", "reduction"}
    key = {
        "plain network": job.settings.model_dump(mode="json", include=sections),
        "rows": [job.training.digest, job.validation.digest, job.seed, bool(job.also)],
        "features": [job.features.key, job.features.outcome.to_json()],
    }

    def trained() -> tuple[str, bytes]:
        return json.dumps(train()), _weights(network)

    def write(folder: Path) -> None:
        notes, weights = trained()
        (folder / "notes.json").write_text(notes, encoding="utf-8")
        (folder / WEIGHTS).write_bytes(weights)

    if job.cached:
        folder = job.cached(key, write)
        notes, weights = (folder / "notes.json").read_text("utf-8"), (folder / WEIGHTS).read_bytes()
    else:
        notes, weights = job.training.remembered(json.dumps(key), trained)
    network.load_state_dict(load(weights))
    return json.loads(notes)


def _weights(network: Network) -> bytes:
    return save({name: own.cpu() for name, own in network.state_dict().items()})


def _against_practice(
    job: Job, objective: Objective, training: Labelled, tokeniser: Tokeniser
) -> tuple[Objective, PracticeNoise | None]:
    """The objective as strong as the environments' disagreement calls for, and its randomisation."""
    if job.environments < 2:
        return Objective(objective.risk), None
    if not (objective.fades or any(objective.randomisation)):
        return objective, None
    practice = Practice.of(job, training, summaries := summary_widths(job.features, tokeniser))
    # A note has no summaries, so whether the environments agree about it is not known.
    if objective.fades and all(summaries):
        job.notes["strength"] = strength = practice.strength
        objective = objective.scaled(strength)
    if not any(objective.randomisation):
        return objective, None
    noise = practice.noise(*objective.randomisation)
    job.notes["habits"] = [job.features.vocabulary.codes[n] for n in noise.habits.nonzero()]
    return objective, noise


def _batches(job: Job, examples: Examples, tokeniser: Tokeniser) -> Batches:
    """Examples that lie on disk are tokenised once, to files that every method and seed then maps."""
    if not isinstance(examples, ShardedExamples) or not (cached := job.cached):
        return Batches(examples, job.features, tokeniser)
    shape = tokeniser.settings.model_dump(include={"tokens", "max_tokens"})
    key = [
        shape,
        tokeniser.window_edges,
        tokeniser.causal,
        tokeniser.vocabulary.digest,
        examples.digest,
    ]

    def mapped(kind: type[T], make: Callable[[Examples], T], summaries: int) -> T:
        path = cached({kind.__name__: key}, partial(write_tokens, map(make, examples.parts())))
        return map_tokens(path, kind, summaries)

    events = mapped(EventTokens, tokeniser.events, 1) if tokeniser.causal else None
    return Batches(
        examples,
        job.features,
        tokeniser,
        mapped(Tokens, tokeniser, tokeniser.space.summaries),
        events,
    )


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
        job.scratch and job.scratch / f"{name}.safetensors",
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
            *(
                source.tokens.take(torch.arange(0, source.rows, rows_apart(source)))
                for source in (training, unseen)
            )
        ),
    }
