"""Tokens, one an event or one a code and time window, in memory or in files mapped into it."""

import json
import logging
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from crossward.cohort.examples import Examples
from crossward.cohort.timeline import in_hours
from crossward.nn.batch import EventTokens, Tokens, TokenSpace
from crossward.nn.settings import NetworkSettings
from crossward.preprocessing.summaries import SUMMARIES, Summaries, code_summaries, summarise
from crossward.preprocessing.vocabulary import Coded, Vocabulary

log = logging.getLogger(__name__)
T = TypeVar("T", bound=Tokens)
FIELDS = {
    "time": np.int64,
    "row": np.int64,
    "code": np.int64,
    "values": np.float32,
    "count": np.float32,
    "age": np.float32,
}


@dataclass(frozen=True)
class Tokeniser:
    vocabulary: Vocabulary
    settings: NetworkSettings
    window_edges: list[float]  # hours before the prediction; windows hold equal numbers of events
    causal: bool = False  # each row has its codes' summaries, and each stay its events

    @classmethod
    def fit(
        cls, examples: Examples, vocabulary: Vocabulary, settings: NetworkSettings
    ) -> "Tokeniser":
        timeline = examples.timeline
        # With a lookback, one pass would carry what has expired into the later events.
        if settings.encoder == "transformer" and timeline.repeats and timeline.lookback is None:
            return cls(vocabulary, settings, [], causal=True)
        if settings.windows == 1 or not len(
            hours := examples.sample().thinned().inputs["hours"].drop_nulls().to_numpy()
        ):
            return cls(vocabulary, settings, [])
        edges = np.quantile(hours, np.arange(1, settings.windows) / settings.windows)
        return cls(vocabulary, settings, np.unique(edges).tolist())

    @cached_property
    def key(self) -> str:
        return repr((self.settings, self.window_edges, self.causal))

    @property
    def space(self) -> TokenSpace:
        summaries = len(SUMMARIES) if self.settings.tokens == "window" or self.causal else 1
        return TokenSpace(len(self.vocabulary.codes), len(self.vocabulary.scales), summaries)

    def age(self, hours: np.ndarray) -> np.ndarray:
        """Recent times get the finer scale. The small start tells an event from a static input, at 0."""
        age = 1e-3 + np.log1p(hours) / np.log1p(self.vocabulary.span)
        return np.minimum(np.fmax(age, 0), 1).astype(np.float32)

    def __call__(self, examples: Examples) -> Tokens:
        if self.settings.tokens == "event" and not self.causal:
            found = _one_each(self.vocabulary.encode(examples.apart()))
            found = found.take(np.lexsort((found.code, found.row)))
        elif self.window_edges:
            known = self.vocabulary.encode(examples := examples.apart())
            window = np.searchsorted(self.window_edges, np.fmax(known.hours, 0))
            key = known.code * (len(self.window_edges) + 1) + window
            found = summarise(known, key, examples.timeline, self.vocabulary.span)
        else:
            found = code_summaries(examples, self.vocabulary)
        return Tokens(len(examples), *self._tensors(self._most_recent(found)))

    def events(self, examples: Examples) -> EventTokens:
        timeline, known = examples.timeline, self.vocabulary.encode(examples)
        known = known.take(~np.isnan(known.hours))
        stay, time = timeline.stay[known.row], timeline.times(known.row, known.hours)
        found = _one_each(known._replace(row=stay, hours=in_hours(time).clip(0)))
        order = np.lexsort((found.code, found.row))
        return EventTokens(
            timeline.stays, *self._tensors(found.take(order)), time=torch.from_numpy(time[order])
        )

    def _tensors(self, found: Summaries) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
        return (
            torch.from_numpy(found.row.astype(np.int64)),
            torch.from_numpy(found.code.astype(np.int64)),
            torch.from_numpy(np.where(np.isnan(found.values), 0, found.values)),
            torch.from_numpy(np.log(found.events).astype(np.float32)),
            torch.from_numpy(self.age(found.hours)),
            torch.ones(1).expand(len(found.row)),
        )

    def _most_recent(self, found: Summaries) -> Summaries:
        most = self.settings.max_tokens
        too_long = int((np.bincount(found.row) > most).sum())
        if not too_long:
            return found
        log.warning(
            f"{too_long:,} stays have more than {most:,} tokens, so their oldest are left out. "
            "Raise network.max_tokens to keep them."
        )
        order = np.lexsort((np.fmax(found.hours, -1), found.row))
        rank = np.arange(len(order)) - found.row.searchsorted(found.row)
        return found.take(np.sort(order[rank < most]))


def _one_each(known: Coded) -> Summaries:
    return Summaries(
        known.row, known.hours, known.code, np.ones(len(known.row)), known.value[:, None]
    )


def write_tokens(parts: Iterable[Tokens], folder: Path) -> None:
    """The parts hold consecutive rows. Only one is in memory at a time."""
    rows = tokens = 0
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / name).open("wb")) for name in FIELDS}
        for part in parts:
            part = replace(part, row=part.row + rows)
            for name in files.keys() & vars(part).keys():
                files[name].write(getattr(part, name).contiguous().numpy().data)
            rows, tokens = rows + part.rows, tokens + len(part.row)
    (folder / "size.json").write_text(json.dumps([rows, tokens]), encoding="utf-8")


def map_tokens(folder: Path, kind: type[T], summaries: int) -> T:
    rows, tokens = json.loads((folder / "size.json").read_bytes())

    def mapped(name: str) -> torch.Tensor:
        shape = (tokens, summaries) if name == "values" else (tokens,)
        # An empty file cannot be mapped. Copy-on-write keeps the others safe from changes.
        array = (
            np.memmap(folder / name, FIELDS[name], "c", shape=shape)
            if tokens
            else np.zeros(shape, FIELDS[name])
        )
        return torch.from_numpy(array)

    stored = {own.name: mapped(own.name) for own in fields(kind) if own.name in FIELDS}
    return kind(rows, presence=torch.ones(1).expand(tokens), **stored)
