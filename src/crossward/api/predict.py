"""`crossward predict`, and the file that it writes."""

from datetime import date, timedelta
from pathlib import Path

import polars as pl

from crossward.api.prepare import StudyLike, as_study
from crossward.arguments import type_checked
from crossward.cohort.timing import event_window
from crossward.data.parsing.files import not_a_formula, write_parquet
from crossward.data.read import separate_sources
from crossward.data.store import SpillPolicy
from crossward.errors import InputError
from crossward.model.model import ModelLike, as_model
from crossward.model.scoring import OPTIONAL, columns_of, predict_records
from crossward.outcomes.binary import BINARY
from crossward.outcomes.classes import Classes
from crossward.outcomes.continuous import Continuous
from crossward.outcomes.survival import Survival
from crossward.outputs import private_file, require_ours, scratch_beside, staged
from crossward.settings import format_duration


@type_checked
def predict(
    model: ModelLike,
    study: StudyLike,
    out: str | Path | None = None,
    *,
    as_of: date | timedelta | str | None = None,
    embeddings: bool = False,
    explain: bool = False,
    device: str = "auto",
) -> pl.DataFrame:
    """A row for every stay in the study's `data`. No task and no outcomes are needed.

    `as_of` is the present moment: a timestamp, or a duration from each stay's start.
    `explain` adds each stay's main `contributions`.
    """
    study = as_study(study)
    if out is not None:
        require_writable(Path(out))
    model = as_model(model, device)
    as_of = format_duration(as_of) if isinstance(as_of, timedelta) else as_of
    moment = None if as_of is None else str(as_of)
    window = event_window(model.timing) if model.vocabulary.has_events else None
    with scratch_beside(out) as folder:
        spill = SpillPolicy(folder) if folder else None
        table = pl.concat(
            predict_records(
                model,
                model.inputs.read(data, window, spill),
                moment,
                embeddings=embeddings,
                explain=explain,
            )
            for data in separate_sources(study.data)
        )
    if out is not None:
        write_risks(table, Path(out))
    return table


def require_writable(path: Path) -> None:
    """An existing file is replaced only if it has exactly the columns that `predict` writes."""
    if path.suffix.lower() not in (".csv", ".parquet") or path.is_dir():
        raise InputError(
            f"--out is {path}, but must be a file whose name ends in .csv or .parquet."
        )
    require_ours(path, _has_our_columns, "`crossward predict`")


def _has_our_columns(path: Path) -> bool:
    scan = pl.scan_parquet if path.suffix.lower() == ".parquet" else pl.scan_csv
    try:
        columns = tuple(n for n in scan(path, glob=False).collect_schema() if n not in OPTIONAL)
    except pl.exceptions.PolarsError:
        return False
    return columns in map(columns_of, (BINARY, Continuous(), Classes(()), Survival((), ("",))))


def write_risks(table: pl.DataFrame, path: Path) -> None:
    require_writable(path)
    with staged(path) as new:
        if path.suffix.lower() == ".parquet":
            write_parquet(table, new)
            return
        if "contributions" in table.columns:
            variable, through, part = (pl.element().struct[n] for n in range(3))
            in_words = pl.format("{} ({}) {}", variable, through, part.round(3))
            table = table.with_columns(pl.col("contributions").list.eval(in_words).list.join("; "))
        numbers = pl.selectors.list().cast(pl.List(pl.String)).list.join(", ")
        table = table.with_columns(not_a_formula(pl.col(pl.String)))
        table.with_columns(("[" + numbers + "]").name.keep()).write_csv(private_file(new))
