import shutil
import socket
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
import yaml

from crossward import load_study, study_from_frames
from crossward.cohort.build import build_cohort
from crossward.cohort.eligibility import eligible
from crossward.sources.read import read_sources

ROOT = Path(__file__).parent.parent
T0 = datetime(2024, 3, 14, 8, 0)
QUICK = {
    "training": {"max_steps": 30, "batch_size": 128, "check_every": 10},
    "pretraining": {"steps": 10},
    "trees": {"max_trees": 60},
    "ensemble": {"members": 1},
}


def at(hours):
    return None if hours is None else T0 + timedelta(hours=hours)


def write_study(folder, stays, events=None, data=None, **keys):
    """Tables are CSV text, dictionaries of columns or frames."""
    folder.mkdir(exist_ok=True)
    for name, table in (("stays", stays), ("events", events)):
        if isinstance(table, str):
            (folder / f"{name}.csv").write_text(table, encoding="utf-8")
        elif table is not None:
            pl.DataFrame(table, strict=False).write_csv(folder / f"{name}.csv")
    study = {"data": {"path": ".", **(data or {})}, **keys}
    (folder / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    return folder / "study.yaml"


def rewrite(study, data=None, **keys):
    given = yaml.safe_load(study.read_text()) | keys
    given["data"] |= data or {}
    study.write_text(yaml.safe_dump(given, sort_keys=False))
    return study


def variant(study, folder, stays=None, events=None, **keys):
    """A copy of a study, with functions applied to its tables and other keys."""
    shutil.copytree(study.parent, folder, dirs_exist_ok=True)
    for name, change in (("stays", stays), ("events", events)):
        if change:
            change(read(study, name)).write_csv(folder / f"{name}.csv")
    return rewrite(folder / study.name, **keys)


def read(study, table):
    """A table of the simulator's. Inferring the types from every row would be slow."""
    types = {"value": pl.Float64, "death_time": pl.Datetime, "unit": pl.String}
    return pl.read_csv(study.parent / f"{table}.csv", try_parse_dates=True, schema_overrides=types)


def records_of(study):
    return read_sources(load_study(study).data)[0]


def cohort_of(study):
    study = load_study(study)
    return build_cohort(read_sources(study.data), study)


def outcomes_of(study):
    """Each stay's label, or the reason for which it was excluded."""
    settings = load_study(study)
    points = eligible(records_of(study), settings, settings.task).points.sort(
        "stay", "prediction_time"
    )
    return [reason or int(label) for reason, label in points.select("excluded", "label").rows()]


def predictions(out):
    return pl.read_parquet(out / "predictions.parquet")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def command(*arguments, **options):
    words = [sys.executable, "-m", "crossward", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, check=False, **options)


def simulated_study(stays, events, **keys):
    """The simulator's mortality study, on frames."""
    data = {"static": ["age", "sex", "pathway", "comorbidities"], "follow_up_end": "complete"}
    task = {"kind": "mortality", "predict_at": "24h"}
    return study_from_frames(
        stays, events, data=data, **{"task": task, "hold_out": "none"} | QUICK | keys
    )
