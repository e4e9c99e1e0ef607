"""The study file, assembled from the parts' settings."""

import re
from collections.abc import Container
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from crossward.arguments import Frame, type_checked
from crossward.cohort.settings import NONE, Every
from crossward.data.formats.frames import FrameData, as_table
from crossward.data.parsing.names import header_key
from crossward.data.service_log import is_service_log
from crossward.data.settings import DataSettings, words_of
from crossward.evaluation.settings import AlertSettings, EvaluationSettings
from crossward.fitting.settings import ExperimentSettings
from crossward.settings import Names, as_list, validated
from crossward.study_file import read_yaml

IDS = ("subject_id", "stay_id")
PATHS = ("path", "codes", "stays", "file", "pattern", "pretrained")
HIDDEN = "(hidden: it may name patients)"


class Study(ExperimentSettings, EvaluationSettings):
    """A checked study file. Make one with `load_study` or `study_from_frames`."""

    model_config = ConfigDict(extra="allow")  # see MethodSettings; it would take the last base's

    name: str = "study"
    data: Annotated[tuple[DataSettings, ...], BeforeValidator(as_list)] = Field(min_length=1)
    accept: Names = ()
    simulated: bool = False
    labels: dict[str, Annotated[str, Field(min_length=1, max_length=200)]] = {}  # names for people
    intended_use: str | None = Field(None, max_length=5000)

    @model_validator(mode="after")
    def _alerts_need_repeated_risks(self) -> Self:
        task = self.task
        if task and self.alerts != AlertSettings():
            repeats = isinstance(task.predict_at, Every) or (task.path and not task.predict_at)
            if not repeats or task.kind in ("continuous", "classes"):
                raise ValueError(
                    "alerts is for a risk that is predicted repeatedly, as with `predict_at: {every: 1h}`. "
                    "Use `thresholds`"
                )
            if self.alerts.utility and not (
                task.kind in ("mortality", "deterioration") or task.outcome_time or task.time
            ):
                raise ValueError(
                    "alerts.utility needs the time of each outcome, which this task lacks"
                )
        return self

    @model_validator(mode="after")
    def _sources_know_their_study(self) -> Self:
        said = words_of(" ".join(_texts(self.model_dump(exclude_defaults=True))))
        self.__dict__["data"] = tuple(source.within(self.accept, said) for source in self.data)
        return self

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
        """A copy in which nothing is held out or compared, and a site is the data's own."""
        return self.model_copy(
            update={"hold_out": NONE, "folds": None, "environment": (), "compare": {}}
        )

    def shareable(self, private: Container[str] = ()) -> dict[str, Any]:
        """The resolved settings, with no folder of this machine and no expression that may list ids.

        `private` has the keys of the expressions that were found to do so, such as `task.label`.
        """
        ids = {
            name for data in self.data for key in IDS for name in (key, data.columns.get(key, key))
        }
        mention = "|".join(rf"(?<![a-z]){re.escape(header_key(name))}(?![a-z])." for name in ids)

        def cleaned(value: Any, keys: tuple[str, ...]) -> Any:
            if isinstance(value, dict):
                return {key: cleaned(item, (*keys, key)) for key, item in value.items()}
            if isinstance(value, list):
                return [cleaned(item, keys) for item in value]
            if not isinstance(value, str):
                return value
            if keys[-1] == "query":
                return HIDDEN
            if keys[-1] == "pretrained" and not Path(value).is_absolute():
                return value  # a model's name on a hub
            if keys[-1] in PATHS and keys[-2] not in ("columns", "derive"):
                return PureWindowsPath(value).name  # which takes either kind of slash
            key = ".".join([*keys[:-1], header_key(keys[-1])])
            return HIDDEN if key in private or re.search(mention, header_key(value)) else value

        settings = cleaned(self.model_dump(mode="json"), ())
        criteria = {
            f"number {number}" if f"include.{name}" in private else name: criterion
            for number, (name, criterion) in enumerate(settings["include"].items(), start=1)
        }
        return settings | {"include": criteria}


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        return [text for item in value for text in _texts(item)]
    return [] if isinstance(value, Path) else [str(value)]


@type_checked
def load_study(path: str | Path) -> Study:
    """Read and check a study file. Its paths are relative to the file. A service's log is a study too."""
    path = Path(path)
    given = {"data": {"path": path.name}} if is_service_log(path) else read_yaml(path)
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


@type_checked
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
