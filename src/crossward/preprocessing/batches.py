"""Batches for the networks. Recordings are read as they are needed."""

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from crossward.cohort.examples import Examples
from crossward.nn.batch import Batch, EventTokens, History, Pieces, Source, Tokens
from crossward.nn.encoders.notes import HashedWords
from crossward.nn.encoders.pretrained import FineTuned
from crossward.nn.settings import NetworkSettings, encoder_class
from crossward.preprocessing.features import AnyModality, Features
from crossward.preprocessing.modalities import backbones
from crossward.preprocessing.modalities.base import each
from crossward.preprocessing.modalities.image import Image
from crossward.preprocessing.modalities.signal import Signal
from crossward.preprocessing.tokens import Tokeniser

# The pieces that are read first stay in memory up to this size, which spares small studies the disk.
KEPT_BYTES = 48 * 2**20


class Batches(Source[Batch]):
    def __init__(
        self,
        examples: Examples,
        features: Features,
        tokeniser: Tokeniser,
        tokens: Tokens | None = None,
        events: EventTokens | None = None,
    ) -> None:
        self.tokens = tokens or tokeniser(examples)
        self.rows, self._cache = len(examples), examples.cache
        if tokeniser.causal:
            stay, time = map(torch.tensor, (examples.timeline.stay, examples.timeline.elapsed))
            self.history = History(events or tokeniser.events(examples), stay, time)
        self._modalities = [
            (
                modality,
                table.with_columns(age=tokeniser.age(table["hours"].to_numpy())),
                _starts(table, self.rows),
            )
            for modality, table in features.recordings(examples)
        ]
        self._kept: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}
        self._summarised = summary_widths(features, tokeniser)
        self._room = KEPT_BYTES

    def take(self, rows: Tensor) -> Batch:
        found = {n: self._pieces(n, rows.numpy()) for n in range(len(self._modalities))}
        pieces = {n: own for n, own in found.items() if own}
        return Batch(self.tokens.take(rows), pieces, self.history and self.history.take(rows))

    def _pieces(self, number: int, rows: np.ndarray) -> Pieces | None:
        modality, table, starts = self._modalities[number]
        counts = starts[rows + 1] - starts[rows]
        if not (positions := [p for row in rows for p in range(starts[row], starts[row + 1])]):
            return None
        arrays = {p: self._kept[number, p] for p in positions if (number, p) in self._kept}
        unread = sorted(set(positions) - arrays.keys())
        for position, recording in zip(unread, each(table[unread]) if unread else (), strict=True):
            summary = (
                modality.summary(recording, self._cache)
                if self._summarised[number]
                else np.empty(0)
            )
            arrays[position] = own = modality.pieces(recording, self._cache), summary
            if (size := own[0].nbytes + summary.nbytes) <= self._room:
                self._kept[number, position], self._room = own, self._room - size
        data, summaries = zip(*(arrays[position] for position in positions), strict=True)
        lengths = list(map(len, data))
        return Pieces(
            modality.form,
            row=torch.from_numpy(np.arange(len(rows)).repeat(counts).repeat(lengths)),
            age=torch.tensor(
                table["age"].to_numpy()[positions].repeat(lengths), dtype=torch.float32
            ),
            data=torch.from_numpy(np.concatenate(data)),
            summary=torch.from_numpy(np.repeat(summaries, lengths, 0))
            if self._summarised[number]
            else None,
        )


def _starts(table: pl.DataFrame, rows: int) -> np.ndarray:
    return np.searchsorted(table["row"].to_numpy(), np.arange(rows + 1))


def summary_widths(features: Features, tokeniser: Tokeniser) -> list[int]:
    """For each modality, how many summaries the network reads beside the recording itself."""
    return [
        0
        if tokeniser.settings.fusion == "attention"
        or getattr(modality.settings, "pretrained", None)
        else len(modality.summary_mean)
        for modality in features.modalities
    ]


def encoder_for(modality: AnyModality, network: NetworkSettings) -> nn.Module:
    """A module from the modality's pieces to vectors of the network's width."""
    width = network.width
    if isinstance(modality, Signal):
        kind = encoder_class("signal", modality.settings.encoder)
        return kind(*modality.shape, width, standardise=modality.settings.standardise)
    if modality.form == "vectors":
        return nn.Sequential(nn.Dropout(0.3), nn.Linear(len(modality.summary_mean), width))
    if place := modality.settings.pretrained:
        backbone = backbones.module(modality.kind, place, fresh=True)
        return FineTuned(backbone, modality.summary_mean, modality.summary_scale, width)
    if isinstance(modality, Image):
        return encoder_class("image", modality.settings.encoder)(*modality.shape[:2], width)
    return HashedWords(len(modality.terms), width)
