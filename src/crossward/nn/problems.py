"""The two things that a network is trained for: the outcome, and a pretraining task."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from crossward.nn.augmentation import (
    as_another_device,
    drop_modalities,
    regularised,
)
from crossward.nn.batch import Batch, Resident, Source
from crossward.nn.devices import creating_on, graphed, own_random_state, trains_in_bfloat16
from crossward.nn.distributed import all_rows, mean_over_rows, rank_and_size, total
from crossward.nn.network import Network
from crossward.nn.objectives import Objective
from crossward.nn.objectives.supervised import OtherOutcomes, Outputs
from crossward.nn.randomisation import PracticeNoise
from crossward.nn.settings import TrainingSettings
from crossward.nn.table import Table, Tables

SCALE_BATCHES = 2
MOST_CODES = 128  # in a table for a transformer


class Labelled(NamedTuple):
    source: Source
    label: Tensor
    environment: Tensor  # -1 for one that training does not have
    subject: Tensor | None = None  # numbered from 0, if some have several rows
    also: Tensor | None = None  # rows x other outcomes, from 0 to 1 or NaN


def resident(source: Source, network: Network) -> Source:
    """A record's tokens stay on the GPU, if they take under a quarter of it."""
    if network.device.type != "cuda" or network.fusion or source.history:
        return source
    size = len(source.tokens.row) * (32 + 4 * network.embedding.space.summaries)
    fits = 4 * size < torch.cuda.get_device_properties(network.device).total_memory
    return Resident(source.tokens, network.device) if fits else source


def laid_out(source: Source, network: Network, precision: str) -> Source:
    """As a table where that is faster. A transformer on a CPU would only pay for its empty cells."""
    space, device, tokens = network.embedding.space, network.device, source.tokens
    suits = not network.is_large or (
        device.type == "cuda"
        and network.one_token_a_code
        and space.codes <= min(MOST_CODES, 3 * len(tokens.row) / source.rows)
    )
    if not (suits and Tables.fit(tokens, space)):
        return resident(source, network)
    tables = Tables(tokens, space, device, timed=network.is_large)
    if not network.is_large and trains_in_bfloat16(precision, device, tables.cells.shape[1]):
        tables.cells = tables.cells.bfloat16()
    return tables


class OutcomeProblem:
    def __init__(
        self,
        network: Network,
        objective: Objective,
        training: Labelled,
        validation: Labelled,
        noise: PracticeNoise | None,
        settings: TrainingSettings,
    ) -> None:
        self.network, self.objective, self.settings, device = (
            network,
            objective,
            settings,
            network.device,
        )
        self.noise = noise and noise.to(device)
        penalties = nn.ModuleList(penalty for _, penalty in objective.penalties.values())
        self.model: nn.Module = nn.ModuleDict(
            {"network": network, "risk": objective.risk, "penalties": penalties}
        )
        if training.also is not None:
            self.model.add_module("also", OtherOutcomes(len(network.mean), training.also))
        self.rows, rows = training.source.draws, training.source.rows
        self.scale_rows = torch.randperm(self.rows)[: SCALE_BATCHES * settings.batch_size]
        if training.subject is not None:
            self._rows_a_subject = torch.bincount(training.subject).to(device)
        # The noise in the gradient, so that one setting suits any number of rows and outcomes.
        self.lasso = (
            settings.group_lasso * float(network.outcome.noise(training.label) / rows) ** 0.5
        )
        # Standardising h scales up whatever the lasso shrinks, so a small cohort would be learned by
        # heart. This part grows with that gain. In a large network other layers would take it over.
        self.shrinkage = 0.0 if network.is_large else settings.shrinkage / rows

        # One entry an environment, and a last for validation rows from none of them.
        sizes = torch.bincount(training.environment).float()
        offsets = network.outcome.offsets(training.label, training.environment).float()
        self.offsets = torch.cat([settings.environment_intercepts * offsets, 0 * offsets[:1]])
        self.emphasis = torch.cat([sizes, sizes.mean(0, keepdim=True)]) ** -settings.balance
        self.chances = self.emphasis[training.environment] if settings.balance else None
        if self.chances is not None and (history := training.source.history):
            self.chances = self.chances[torch.searchsorted(history.stay, torch.arange(self.rows))]

        self.model.to(device)
        self._offsets = self.offsets.to(device)
        source, unseen = (
            laid_out(own.source, network, settings.precision) for own in (training, validation)
        )
        moved: Any = (None if own is None else own.to(device) for own in training[1:])
        self.training = Labelled(source, *moved)
        self.validation = validation._replace(source=unseen)
        self._replay: Callable[[Tensor], tuple[Tensor, Tensor, Tensor]] | None = None
        if (
            isinstance(source, Tables)
            and device.type == "cuda"
            and network.accumulate == rank_and_size()[1] == 1
        ):
            self._replay = graphed(self._encoded, network)

    @property
    def precision(self) -> str:
        source = self.training.source
        is_low = source.cells.dtype == torch.bfloat16 if isinstance(source, Tables) else False
        return "bfloat16" if is_low or self.network.low_precision else "float32"

    def _encoded(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """h, the logits, and the lasso's term."""
        network, batch = self.network, self.training.source.take(rows)
        with creating_on(network.device):
            batch = self._disturbed(batch)
        h, logits, scale = network.heads(network.project(network.encode(batch)))
        lasso = self.lasso + (self.shrinkage and self.shrinkage * network.gain(scale))
        return h, logits, lasso * network.group_lasso()

    def loss(self, rows: Tensor, ramp: float) -> tuple[Tensor, dict[str, Tensor]]:
        rows = self.training.source.rows_of(rows)
        on_device = rows.to(self.network.device)  # first, since a copy waits for the GPU's queue
        h, logits, lasso = self._replay(on_device) if self._replay else self._encoded(rows)
        with creating_on(h.device):
            return self._loss(on_device, h, logits, lasso, ramp)

    def _loss(
        self, rows: Tensor, h: Tensor, logits: Tensor, lasso: Tensor, ramp: float
    ) -> tuple[Tensor, dict[str, Tensor]]:
        label, environment = (own.index_select(0, rows) for own in self.training[1:3])
        if self.settings.environment_intercepts:
            logits = logits + self._offsets[environment]
        outputs = Outputs(h, logits, label, environment, self.network.outcome)
        terms = {"risk": self.objective.risk(outputs)}
        loss = terms["risk"].add(lasso, alpha=ramp)
        if self.training.also is not None:
            terms["also"] = self.model.get_submodule("also")(h, self.training.also[rows])
            loss = loss + terms["also"]
        # The penalties' solvers would fail on a loss that is not finite, with a less useful error.
        if not (self.objective.penalties and loss.isfinite()):
            return loss, terms
        outputs = outputs._replace(weight=self._weights(rows))
        for name, (weight, penalty) in self.objective.penalties.items():
            if (value := penalty(outputs)) is not None:
                terms[name] = value
                loss = loss.add(value, alpha=ramp * weight)
        return loss, terms

    def validate(self, model: Any) -> float:
        model["network"].fix_scale(self.training.source, self.scale_rows)
        source, label, environment, *_ = self.validation
        logits = model["network"].infer(source)[1] + self.offsets[environment]
        weight = self.emphasis[environment] / self.emphasis[environment].mean()
        if not logits.isfinite().all():
            return math.nan
        # After calibration, which every fit ends with. Noise in training makes the raw scale drift.
        outcome = self.network.outcome
        calibrator = outcome.calibrator(logits.numpy(), label.numpy(), weight.numpy())
        intercept, slope = map(logits.new_tensor, calibrator)
        return float((weight * outcome.loss(intercept + slope * logits, label)).mean())

    def _weights(self, rows: Tensor) -> Tensor | None:
        """For the penalties, in which each subject counts once. They add up to the batch's subjects."""
        if self.training.subject is None:
            return None
        subject = self.training.subject[rows]
        weight = 1 / self._rows_a_subject[subject]
        return weight * len(all_rows(subject).unique()) / total(weight.sum())

    def _disturbed(self, batch: Batch | Table) -> Batch | Table:
        if isinstance(batch, Table):
            table = regularised(batch, self.settings)
            return self.noise.on_table(table) if self.noise else table
        strength, batch = self.objective.device_randomisation, batch.to(self.network.device)
        batch = regularised(drop_modalities(batch, self.settings.drop_modalities), self.settings)
        if strength:
            batch = replace(
                batch, pieces={n: as_another_device(p, strength) for n, p in batch.pieces.items()}
            )
        if noise := self.noise:
            pieces = {number: noise.on_pieces(number, own) for number, own in batch.pieces.items()}
            return replace(batch, pieces=pieces).changed(noise)
        return batch


class PretrainingProblem:
    """`task` maps a network and a batch to named losses."""

    chances = None

    def __init__(self, network: Network, task: nn.Module, training: Source, unseen: Source) -> None:
        self.network, self.training, self.unseen = (
            network,
            resident(training, network),
            resident(unseen, network),
        )
        self.model: nn.Module = nn.ModuleDict({"network": network, "task": task}).to(network.device)
        self.rows = training.draws

    def loss(self, rows: Tensor, ramp: float) -> tuple[Tensor, dict[str, Tensor]]:
        terms = self._terms(self.model, self.training.take(self.training.rows_of(rows)))
        # Processes can have different terms, where only some have a modality.
        return mean_over_rows(torch.stack(list(terms.values())).sum(0, keepdim=True)), terms

    def _terms(self, model: Any, batch: Batch) -> dict[str, Tensor]:
        batch = batch.to(self.network.device)
        with creating_on(self.network.device):
            return model["task"](model["network"], batch)

    def validate(self, model: nn.Module) -> float:
        # Averaged, so that all processes stop at the same step.
        return float(mean_over_rows(torch.tensor([sum(self.unseen_losses(model).values())])))

    @torch.no_grad()
    def unseen_losses(self, model: Any) -> dict[str, float]:
        losses: dict[str, float] = {}
        with own_random_state(self.network.device, 0):  # the same tokens are hidden at every check
            for drawn in self.unseen.in_parts(
                torch.randperm(self.unseen.draws), self.network.rows_at_once
            ):
                rows = self.unseen.rows_of(drawn)
                for name, loss in self._terms(model, self.unseen.take(rows)).items():
                    losses[name] = losses.get(name, 0) + float(loss) * len(rows) / self.unseen.rows
        return losses
