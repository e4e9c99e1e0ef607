"""`crossward convert`."""

from pathlib import Path

from crossward.api.prepare import StudyLike, as_study
from crossward.api.run import PREDICTION_COLUMNS
from crossward.cohort.build import build_cohort, require_task
from crossward.errors import InputError
from crossward.exchange.meds import FILES, MedsWriter
from crossward.outputs import OutputFolder
from crossward.sources.files import read_table
from crossward.sources.read import read_sources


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
    if risks is not None and require_task(study) and tuple(risks.columns) != PREDICTION_COLUMNS:
        raise InputError(
            f"{predictions} is not the predictions.parquet that `run` writes. Give that file."
        )
    sources = read_sources(study.data)
    cohort = build_cohort(sources, study) if study.task else None
    with folder.locked(), folder.publish() as new:
        writer = MedsWriter(study, sources, new)
        writer.write_records()
        if cohort:
            writer.write_labels(cohort)
        if cohort and risks is not None:
            writer.write_predictions(risks, cohort)
    return Path(out) / "study.yaml"
