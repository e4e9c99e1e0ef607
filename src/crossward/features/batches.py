"""Batches for the networks. Tokens are held in memory; recordings are read as they are needed."""

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from crossward.cohort.examples import Examples
from crossward.features.fitted import AnyModality, Features
from crossward.features.modalities import backbones
from crossward.features.modalities.base import each
from crossward.features.modalities.image import Image
from crossward.features.modalities.signal import Signal
from crossward.features.tokens import Tokeniser
from crossward.networks import images, notes, signals
from crossward.networks.batch import Batch, Pieces
from crossward.networks.pretrained import FineTuned
from crossward.networks.settings import NetworkSettings


class Batches:
    def __init__(self, examples: Examples, features: Features, tokeniser: Tokeniser) -> None:
        self.tokens, self.rows, self._cache = tokeniser(examples), len(examples), examples.cache
        self._modalities = [
            (
                modality,
                table.with_columns(age=tokeniser.age.fill_null(0)),
                _starts(table, self.rows),
            )
            for modality, table in features.recordings(examples)
        ]

    def take(self, rows: Tensor) -> Batch:
        pieces = {
            number: found
            for number, modality in enumerate(self._modalities)
            if (found := self._pieces(*modality, rows.numpy()))
        }
        return Batch(self.tokens.take(rows), pieces)

    def _pieces(
        self, modality: AnyModality, table: pl.DataFrame, starts: np.ndarray, rows: np.ndarray
    ) -> Pieces | None:
        counts = starts[rows + 1] - starts[rows]
        if not counts.any():
            return None
        table = table[np.concatenate([np.arange(starts[r], starts[r + 1]) for r in rows])]
        arrays = [modality.pieces(recording, self._cache) for recording in each(table)]
        lengths = [len(array) for array in arrays]
        return Pieces(
            modality.form,
            row=torch.from_numpy(np.arange(len(rows)).repeat(counts).repeat(lengths)),
            age=torch.tensor(table["age"].to_numpy().repeat(lengths), dtype=torch.float32),
            data=torch.from_numpy(np.concatenate(arrays)),
        )


def _starts(table: pl.DataFrame, rows: int) -> np.ndarray:
    return np.searchsorted(table["row"].to_numpy(), np.arange(rows + 1))


def encoder_for(modality: AnyModality, network: NetworkSettings) -> nn.Module:
    """A module from the modality's pieces to vectors of the network's width."""
    width = network.width
    if isinstance(modality, Signal):
        kind = signals.ENCODERS[modality.settings.encoder]
        return kind(*modality.shape, width, standardise=modality.settings.standardise)
    if modality.form == "vectors":
        return nn.Sequential(nn.Dropout(0.3), nn.Linear(len(modality.summary_mean), width))
    if place := modality.settings.pretrained:
        backbone = backbones.module(modality.kind, place, fresh=True)
        return FineTuned(backbone, modality.summary_mean, modality.summary_scale, width)
    if isinstance(modality, Image):
        return images.ENCODERS[modality.settings.encoder](*modality.shape[:2], width)
    return notes.HashedWords(len(modality.terms), width)
