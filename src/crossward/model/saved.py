"""A model folder: JSON, safetensors and LightGBM text. Nothing in it is a pickle."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from crossward.cohort.build import Cohort
from crossward.cohort.settings import Task, Timing
from crossward.errors import InputError
from crossward.methods.fitted import Fitted
from crossward.model.inputs import InputDefinitions
from crossward.outputs import checksum, files_under, staged
from crossward.sources.records import Records

FORMAT = "crossward-model"
FORMAT_VERSION = 1
INDEX = "model.json"


@dataclass(frozen=True)
class Model:
    """A fitted method, with all that is needed to give new stays the same inputs."""

    fitted: Fitted
    outcome: str
    timing: Timing
    inputs: InputDefinitions

    @classmethod
    def of(cls, fitted: Fitted, task: Task, sources: Sequence[Records], cohort: Cohort) -> "Model":
        timing = Timing(**{name: getattr(task, name) for name in Timing.model_fields})
        inputs = InputDefinitions.of(sources, cohort, fitted.features.vocabulary)
        return cls(fitted, task.outcome, timing, inputs)

    def save(self, folder: Path) -> None:
        require_replaceable(folder)
        with staged(folder.resolve()) as new:
            new.mkdir()
            self.fitted.save(new)
            index = {
                "format": FORMAT,
                "format_version": FORMAT_VERSION,
                "crossward": version("crossward"),
                "method": self.fitted.method,
                "outcome": self.outcome,
                "timing": self.timing.model_dump(mode="json"),
                "inputs": self.inputs.model_dump(mode="json"),
                "files": {
                    file.relative_to(new).as_posix(): checksum(file) for file in files_under(new)
                },
            }
            (new / INDEX).write_text(json.dumps(index, indent=1), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> "Model":
        if (index := _index(folder)) is None:
            raise InputError(
                f"{folder} is not a crossward model: it has no readable {INDEX}. Give the folder "
                "that `train` wrote, or model/ under the output of `run`."
            )
        if index.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"{folder} has model format {index.get('format_version')}, and this crossward reads "
                f"format {FORMAT_VERSION}. Upgrade crossward."
            )
        for name, expected in index["files"].items():
            if not (folder / name).is_file() or checksum(folder / name) != expected:
                raise InputError(f"{folder / name} is missing or damaged. Copy the model again.")
        return cls(
            Fitted.load(folder),
            index["outcome"],
            Timing.model_validate(index["timing"]),
            InputDefinitions.model_validate(index["inputs"]),
        )


def require_replaceable(folder: Path) -> None:
    """A model may replace only nothing, an empty folder or another model."""
    if (folder := folder.resolve()) == Path.cwd():
        raise InputError(
            "A model needs a folder of its own, not the current one. Name it in --out."
        )
    index = _index(folder)
    ours = {folder / name for name in (INDEX, *index["files"])} if index else set()
    if strangers := [file for file in files_under(folder) if file not in ours]:
        raise InputError(
            f"{strangers[0]} is not part of a crossward model, so it will not be replaced. "
            "Choose a new or empty folder for --out."
        )


def _index(folder: Path) -> dict[str, Any] | None:
    try:
        index = json.loads((folder / INDEX).read_bytes())
    except (OSError, ValueError):
        return None
    return index if isinstance(index, dict) and index.get("format") == FORMAT else None
