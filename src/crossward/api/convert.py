"""`crossward convert`."""

import logging
from pathlib import Path

import polars as pl
import yaml

from crossward.api.prepare import StudyLike, as_study
from crossward.arguments import type_checked
from crossward.cohort.build import build_cohort, require_task
from crossward.cohort.meds_export import FILES, MedsWriter
from crossward.cohort.settings import Task, Timing
from crossward.cohort.timing import event_window
from crossward.data.codes import matching
from crossward.data.event_window import EventWindow
from crossward.data.parsing.files import read_table
from crossward.data.parsing.names import header_key
from crossward.data.read import read_sources
from crossward.data.store import SpillPolicy
from crossward.errors import InputError
from crossward.evaluation.tables import PREDICTION_COLUMNS
from crossward.outcomes.base import Outcome
from crossward.outcomes.binary import BINARY
from crossward.outcomes.survival import Survival
from crossward.outputs import OutputFolder, scratch_beside
from crossward.study import Study

log = logging.getLogger(__name__)


@type_checked
def convert(study: StudyLike, out: str | Path, *, predictions: str | Path | None = None) -> Path:
    """Write the study's data and labels as MEDS, and return the study file that reads them.

    `predictions` is the predictions.parquet of a run, to be written for meds-evaluation.
    """
    study, folder = as_study(study), OutputFolder(Path(out), FILES, "convert")
    folder.require_free()
    if any(s.format == "meds" and s.path.resolve() == folder.path.resolve() for s in study.data):
        raise InputError(
            f"{out} holds the study's own data, so it will not be replaced. Choose another --out."
        )
    risks = None if predictions is None else read_table(Path(predictions), "method")
    if (
        risks is not None
        and require_task(study)
        and tuple(risks.columns[:9]) != PREDICTION_COLUMNS[:9]
    ):
        raise InputError(
            f"{predictions} is not the predictions.parquet that `run` writes. Give that file."
        )
    outcomes = event_window(study.task, study.task.events).codes if study.task else ()
    with scratch_beside(out) as scratch:
        sources = read_sources(study.data, EventWindow(codes=outcomes), SpillPolicy(scratch))
        cohort = build_cohort(sources, study, scratch) if study.task else None
        if cohort and risks is not None and cohort.outcome != BINARY:
            raise InputError(
                "meds-evaluation judges only a binary outcome with complete follow-up. Leave out "
                "--predictions, and judge them with `evaluate`."
            )
        if study.task and study.task.also:
            log.warning(
                "A MEDS label file holds one outcome, so the converted study has no task.also."
            )
        with folder.locked(), folder.publish() as new:
            writer = MedsWriter(study, sources, new)
            writer.write_records(study.name)
            keys = yaml.safe_dump(
                _converted_study(study, writer, cohort.outcome if cohort else None),
                sort_keys=False,
                allow_unicode=True,
            )
            writer.file("study.yaml").write_text(keys, "utf-8")
            if cohort:
                writer.write_labels(cohort)
            if cohort and risks is not None:
                writer.write_predictions(risks, cohort)
    return Path(out) / "study.yaml"


def _converted_study(
    study: Study, writer: MedsWriter, outcome: Outcome | None
) -> dict[str, object]:
    """A study that reads the converted data, with the same inputs, labels and settings."""
    stored = {
        header_key(n) for records in writer.sources for n in writer.stay_columns(records).values()
    }

    def names(key: str) -> list[str]:
        given = (name for records in writer.sources for name in getattr(records.data, key))
        return list(dict.fromkeys(header_key(n) if header_key(n) in stored else n for n in given))

    data: dict[str, object] = {
        "format": "meds",
        "path": ".",
        "static": names("static"),
        "billing_codes": [],
        "midnight": "exact",  # what was known only to the day is at the day's end already
    }
    codes = pl.concat(records.codes["code"].cast(pl.String) for records in writer.sources)
    used = {*stored, *codes}
    data["categorical"] = [name for name in names("categorical") if name in used]
    # They are mapped already, and this keeps a model from mapping them again.
    if mapped := [n for n in names("levels") if n in stored or matching(codes, [n])]:
        data["levels"] = {name: {} for name in mapped}
    data["dates_shifted"] = any(r.data.dates_shifted or not r.columns.dated for r in writer.sources)
    keys = study.model_dump(mode="json", exclude_defaults=True, exclude={"data", "task", "include"})
    keys |= {"hold_out": study.hold_out, "environment": [*study.environment]}
    if "objective" in keys:  # a given weight would otherwise turn it off
        keys["objective"]["fade"] = study.objective.fade
    if study.task:
        timing = study.task.model_dump(
            mode="json", include=set(Timing.model_fields), exclude_defaults=True
        )
        if (
            not all(records.has_end for records in writer.sources)
            and timing.get("predict_at") == "discharge"
        ):
            del timing["predict_at"]
        keys["task"] = _kind_of_labels(study.task, outcome) | {"path": "labels", **timing}
    return {"name": study.name, "data": data} | keys


def _kind_of_labels(task: Task, outcome: Outcome | None) -> dict[str, object]:
    if isinstance(outcome, Survival):
        names = sorted(task.causes, key=lambda name: name != task.cause) or ["outcome", "competing"]
        causes = {name: [number] for number, name in enumerate(names, start=1)}
        return {
            "kind": "survival",
            "horizon": [*task.horizons],
            "causes": causes,
            "cause": names[0],
        }
    if task.kind in ("continuous", "classes"):
        return {"kind": task.kind, **({"order": [*task.order]} if task.order else {})}
    return {"kind": "labels"}
