"""The vocabulary, the modalities and the outcome: all that turns examples into numbers."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from crossward.cohort.examples import Examples
from crossward.outcomes.base import Outcome
from crossward.outcomes.binary import BINARY
from crossward.outcomes.kinds import outcome_from_json
from crossward.preprocessing.modalities import backbones
from crossward.preprocessing.modalities.image import Image
from crossward.preprocessing.modalities.note import Note
from crossward.preprocessing.modalities.settings import ModalitySettings
from crossward.preprocessing.modalities.signal import Signal
from crossward.preprocessing.vocabulary import Vocabulary
from crossward.settings import validated

AnyModality = Signal | Image | Note
MODALITIES: dict[str, type[AnyModality]] = {"signal": Signal, "image": Image, "text": Note}


@dataclass(frozen=True)
class Features:
    vocabulary: Vocabulary
    modalities: list[AnyModality]
    outcome: Outcome = BINARY  # as it was suited to the training rows

    @classmethod
    def fit(cls, examples: Examples, settings: ModalitySettings) -> "Features":
        vocabulary = Vocabulary.fit(examples)
        usable = examples.beside(vocabulary.usable(examples), "subject")
        modalities: list[AnyModality] = []
        for name in vocabulary.modalities:
            table, cache = usable.filter(modality=name), examples.cache
            if (kind := table["kind"][0]) == "signal":
                modalities.append(
                    Signal.fit(name, table, vocabulary.channels[name], settings.signals, cache)
                )
            elif kind == "image":
                modalities.append(Image.fit(name, table, settings.images, cache))
            else:
                modalities.append(Note.fit(name, table, settings.notes, cache))
        return cls(vocabulary, modalities, examples.outcome)

    @cached_property
    def key(self) -> tuple[str, ...]:
        """Equal for the members of an ensemble that can share their inputs."""
        return self.vocabulary.digest, *(one.model_dump_json() for one in self.modalities)

    def recordings(self, examples: Examples) -> list[tuple[AnyModality, pl.DataFrame]]:
        def compute() -> list[tuple[AnyModality, pl.DataFrame]]:
            usable = self.vocabulary.usable(examples)
            return [
                (m, m.informative(usable.filter(modality=m.name), examples.cache))
                for m in self.modalities
            ]

        return examples.remembered(("recordings", self.key), compute) if self.modalities else []

    def save(self, folder: Path, *, portable: bool) -> None:
        """If `portable`, a pretrained backbone is saved too, so that the model predicts offline."""
        described = [modality.model_dump(mode="json") for modality in self.modalities]
        for modality in described:
            if portable and (place := modality["settings"].get("pretrained")):
                modality["settings"]["pretrained"] = saved = f"{modality['kind']}_backbone"
                backbones.save(modality["kind"], place, folder / saved)
        content = {
            "vocabulary": self.vocabulary.to_json(),
            "modalities": described,
            "outcome": self.outcome.to_json(),
        }
        (folder / "features.json").write_text(json.dumps(content), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path, *, portable: bool) -> "Features":
        content: dict[str, Any] = json.loads((folder / "features.json").read_bytes())
        for modality in content["modalities"]:
            if portable and modality["settings"].get("pretrained"):
                modality["settings"]["pretrained"] = str(folder / f"{modality['kind']}_backbone")
        modalities = [
            validated(MODALITIES[one["kind"]], one, f"The model's {one['name']!r}")
            for one in content["modalities"]
        ]
        outcome = outcome_from_json(content.get("outcome", BINARY.to_json()))  # format 1 names none
        return cls(Vocabulary(**content["vocabulary"]), modalities, outcome)
