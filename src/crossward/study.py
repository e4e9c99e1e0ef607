"""The study file, assembled from the parts' settings."""

import re
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import yaml
from pydantic import BeforeValidator, Field, ValidationError

from crossward.cohort.settings import NONE
from crossward.errors import InputError
from crossward.evaluation.settings import EvaluationSettings
from crossward.experiment.settings import ExperimentSettings
from crossward.settings import Names, Settings, as_list
from crossward.sources.formats.frames import Frame, FrameData, as_table
from crossward.sources.names import header_key
from crossward.sources.settings import DataSettings

LARGEST_BYTES = 2**20
IDS = ("subject_id", "stay_id")

S = TypeVar("S", bound=Settings)


class Study(ExperimentSettings, EvaluationSettings):
    """A checked study file. Make one with `load_study` or `study_from_frames`."""

    name: str = "study"
    data: Annotated[tuple[DataSettings, ...], BeforeValidator(as_list)] = Field(min_length=1)
    accept: Names = ()
    simulated: bool = False

    def with_options(self, **options: Any) -> Self:
        """A copy with these top-level keys replaced. None leaves a key as it is."""
        given = {key: value for key, value in options.items() if value is not None}
        return validated(type(self), dict(self) | given, "The command's options")

    def on_device(self, device: str | None) -> Self:
        if device is None:
            return self
        given = self.training.model_dump(exclude_unset=True) | {"device": device}
        return self.with_options(training=given)

    def as_one_cohort(self) -> Self:
        """A copy in which nothing is held out, and a site is the data's own."""
        return self.model_copy(update={"hold_out": NONE, "folds": None, "environment": ()})

    def shareable(self) -> dict[str, Any]:
        """The resolved settings, less any expression that may list patients' ids."""
        ids = {
            name for data in self.data for key in IDS for name in (key, data.columns.get(key, key))
        }

        def cleaned(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: cleaned(item) for key, item in value.items()}
            if isinstance(value, list):
                return [cleaned(item) for item in value]
            text = header_key(value) if isinstance(value, str) else ""
            mentions = any(
                re.search(rf"(?<![a-z]){re.escape(header_key(i))}(?![a-z]).", text) for i in ids
            )
            return "(hidden: it mentions an id)" if mentions else value

        return cleaned(self.model_dump(mode="json"))


def load_study(path: str | Path) -> Study:
    """Read and check a study file. Its paths are relative to the file."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            text = file.read(LARGEST_BYTES + 1)
        if len(text) > LARGEST_BYTES:
            raise InputError(f"{path} is over 1 MiB, so it is no study file. Give the YAML file.")
        given = yaml.load(text, _TextLoader)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a study file.") from None
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise InputError(
            f"{path} is not valid YAML: {cause}. Check the indentation, and put quotes around an "
            "expression that begins with a quote or holds a colon."
        ) from None
    if not isinstance(given, dict):
        raise InputError(f"{path} is not a study file. It needs keys such as `data:` and `task:`.")
    study = validated(Study, {"name": path.stem} | given, str(path))

    def placed(settings: Any) -> Any:
        if settings is None:
            return settings
        paths = {key: getattr(settings, key, None) for key in ("path", "codes")}
        return settings.model_copy(
            update={
                key: path.parent / p.expanduser() for key, p in paths.items() if isinstance(p, Path)
            }
        )

    for section in ("images", "notes"):
        if (name := getattr(study, section).pretrained) and (path.parent / name).is_dir():
            study = study.changed({f"{section}.pretrained": str(path.parent.absolute() / name)})
    return study.model_copy(
        update={"data": tuple(map(placed, study.data)), "task": placed(study.task)}
    )


def study_from_frames(
    stays: Frame,
    events: Frame | None = None,
    recordings: Frame | None = None,
    *,
    data: dict[str, Any] | None = None,
    **keys: Any,
) -> Study:
    """A study on pandas or Polars frames, shaped like the `tables` format. No file is involved.

    `data` and the other keys are those of a study file, less `data.path`.
    """
    given = {"stays": stays, "events": events, "recordings": recordings}
    tables = {name: as_table(frame, name) for name, frame in given.items() if frame is not None}
    source = validated(FrameData, (data or {}) | {"frames": tables}, "data")
    return validated(Study, keys | {"data": source}, "The study")


def validated(kind: type[S], given: dict[str, Any], where: str) -> S:
    """Settings, or one message about the first thing wrong with them."""
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        parts = [part for part in first["loc"] if part != 0 and not str(part).startswith("<")]
        key = ".".join(str(part + 1) if isinstance(part, int) else part for part in parts)
        if first["type"] == "value_error":
            cause = first["msg"].removeprefix("Value error, ").rstrip(".")
        elif first["type"] == "missing":
            cause = "this key is required. Add it"
        else:
            wanted = "should be a group of keys" if first["type"] == "model_type" else first["msg"]
            cause = f"{wanted.removeprefix('Input ')}, but is {str(first['input'])[:60]!r}"
        raise InputError(f"{where}: {key}{': ' if key else ''}{cause}.") from None


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text for the settings to read, so `NO` and `007` stay as written."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, value in node.value:
            if key.value in seen:
                line = key.start_mark.line + 1
                raise yaml.YAMLError(f"the key {key.value!r} appears again at line {line}")
            seen.add(key.value)
            if (
                isinstance(value, yaml.ScalarNode)
                and not value.style
                and value.value in ("", "null", "~")
            ):
                del mapping[key.value]
        return mapping
