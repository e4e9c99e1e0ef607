"""The time of what users call, each in a process of its own, beside a release.

    python benchmarks/commands.py PART [--release FOLDER] [--size SHARE] [--only NAME ...]

PART is `commands`, `studies`, `busy`, `trees` or `growth`. `--release` is a checkout of version 0.1. Its
`run` gets `--threads 1`, which makes it faster. `--size` scales the made-up data.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import yaml

import crossward

HERE = Path("benchmarks")
COMMANDS = {
    "init": "init {data} --out drafted.yaml",
    "check": "check {study}",
    "train trees": "train {study} --method boosted_trees --out trees",
    "train network": "train {study} --method practice_invariant --out network",
    "predict": "predict network {study} --out risks.csv",
    "evaluate": "evaluate {data}/../judged.csv --out judged",
    "shift": "shift trees {study} --out shift",
    "stress": "stress trees {study} --out stress",
    "recalibrate": "recalibrate trees {study} --out recalibrated",
    "convert": "convert {study} --out meds",
}
TREES = (
    "import crossward as c; c.predict(c.train({0!r}, method='boosted_trees'), {0!r}, 'ours.csv')"
)
NEW_COMMANDS = {"adapt": "adapt trees {study} --out adapted"}


def made_up(
    folder: Path, stays: int, *, columns: int = 20, sites: int = 4, events: int = 0, codes: int = 30
) -> Path:
    """A study whose outcome depends on three columns. Each stay has that many `events`."""
    random = np.random.default_rng(0)
    x, number = random.normal(size=(stays, columns)).round(2), np.arange(stays)
    table = pl.from_numpy(x, [f"x{n}" for n in range(columns)])
    keys: dict[str, Any] = {"data": {"path": ".", "static": table.columns}, "task": {"label": "y"}}
    table = table.with_columns(
        subject_id=number,
        site=number % sites,
        y=x[:, :3].sum(1) + 2 * random.logistic(size=stays) > 4,
    )
    folder.mkdir(parents=True)
    if events:
        table, keys["task"]["predict_at"] = table.with_columns(start=datetime(2024, 1, 1, 8)), "24h"
        minutes, code = (
            random.integers(1, 900, stays * events),
            (codes * random.random(stays * events) ** 3).astype(int),
        )
        pl.select(
            subject_id=number.repeat(events),
            time=pl.lit(datetime(2024, 1, 1, 8)) + pl.duration(minutes=pl.Series(minutes)),
            code="test " + pl.Series(code).cast(pl.String),
            value=(random.normal(50, 5, len(code)) + x[:, 0].repeat(events)).round(1),
        ).write_csv(folder / "events.csv")
    table.write_csv(folder / "stays.csv")
    (folder / "study.yaml").write_text(yaml.safe_dump(keys))
    return folder / "study.yaml"


def with_recordings(folder: Path, stays: int) -> Path:
    return crossward.simulate(folder, hospitals=2, subjects=stays // 2, signal=True, note=True)


# How each shape is made, and its small and its large number of stays.
SHAPES: dict[str, tuple[Callable[[Path, int], Path], int, int]] = {
    "table": (made_up, 1000, 50_000),
    "events": (partial(made_up, columns=4, events=100), 500, 10_000),
    "recordings": (with_recordings, 120, 600),
    "rare codes": (partial(made_up, columns=4, events=12, codes=1500, sites=25), 1000, 8000),
}


def seconds(words: str | list[str], folder: Path, release: Path | None = None) -> float:
    command = ["-m", "crossward", *words.split()] if isinstance(words, str) else words
    environment = os.environ | ({"PYTHONPATH": str(release / "src")} if release else {})
    command += ["--threads", "1"] * bool(release and command[2] == "run")
    folder.mkdir(parents=True, exist_ok=True)
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *command], cwd=folder, env=environment, capture_output=True, check=False
    )
    if done.returncode:
        raise SystemExit(f"{words} failed: {done.stderr.decode()[-600:]}")
    return time.perf_counter() - began


def beside(name: str, words: str, folder: Path, release: Path | None) -> str:
    said = f"{name}: {(ours := seconds(words, folder / 'ours')):.2f} s"
    if release:
        old = seconds(words, folder / "old", release)
        said += f", against {old:.2f} s: {old / ours:.2f} times as fast"
    return said


def commands(folder: Path, given: Any) -> Iterator[str]:
    for shape in given.only or SHAPES:
        make, *sizes = SHAPES[shape]
        for stays in sorted({max(200, int(given.size * size)) for size in sizes}):
            study, name = (
                make((own := folder / f"{shape[:4]}{stays}") / "data", stays),
                f"{shape}, {stays:,} stays",
            )
            risk = (random := np.random.default_rng(0)).beta(1, 6, stays)
            judged = pl.DataFrame(
                {"site": np.arange(stays) % 4, "risk": risk, "label": random.random(stays) < risk}
            )
            judged.with_row_index("subject_id").write_csv(own / "judged.csv")
            for command, words in (COMMANDS | NEW_COMMANDS).items():
                release = given.release if command in COMMANDS else None
                yield beside(
                    f"{name}, {command}", words.format(study=study, data=study.parent), own, release
                )
            model = crossward.Model.load(own / "ours" / "trees")
            model.score(record := model.example_record())
            began = time.perf_counter()
            for _ in range(100):
                model.score(record)
            yield f"{name}, score: {10 * (time.perf_counter() - began):.2f} ms"


def public(name: str, folder: Path) -> Path:
    """A study that both versions read. Version 0.1 needs ids, and has no `also`."""
    keys = yaml.safe_load((HERE / f"{name}.yaml").read_text())
    keys["data"]["path"] = str(path := (HERE / keys["data"]["path"]).resolve())
    keys["task"].pop("also", None)
    if stays := keys["data"].get("stays"):
        pl.read_csv(path / stays, infer_schema=False).with_row_index("subject_id").write_csv(
            folder / stays
        )
        keys["data"]["path"] = str(folder)
    (study := folder / f"{name}.yaml").write_text(yaml.safe_dump(keys))
    return study


def studies(folder: Path, given: Any) -> Iterator[str]:
    for name in given.only or ("impact_tbi", "gusto", "physionet2012", "physionet2019", "demo"):
        words = "demo" if name == "demo" else f"run {public(name, folder)}"
        yield beside(name, f"{words} --out {name}", folder, given.release)


def busy(folder: Path, given: Any) -> Iterator[str]:
    words = f"run {public(name := (given.only or ['impact_tbi'])[0], folder)} --out out"
    idle = seconds(words, folder / "idle")
    with ExitStack() as stack:
        for _ in range(os.cpu_count() or 1):
            stack.callback(
                stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"])).kill
            )
        ratio = seconds(words, folder / "busy") / idle
    yield f"{name} with every core busy: {ratio:.2f} times the idle time"


def trees(folder: Path, given: Any) -> Iterator[str]:
    for name in given.only or ("impact_tbi", "gusto"):
        study = public(name, folder)
        ours = TREES.format(str(study))
        plain = [str(Path(__file__).resolve().with_name("plain") / "trees.py"), str(study)]
        first, second = seconds(["-c", ours], folder), seconds(plain, folder)
        yield f"{name}: {first:.2f} s, {first / second:.2f} times as long as a plain script"


def growth(folder: Path, given: Any) -> Iterator[str]:
    usual = {"columns": 20, "sites": 4, "stays": max(400, int(5000 * given.size))}
    wide = {
        "columns": max(3, int(200 * given.size)),
        "sites": 2,
        "stays": max(400, usual["stays"] // 5),
    }
    for what, method in itertools.product(
        given.only or usual, ("boosted_trees", "practice_invariant")
    ):
        start, found = wide if what == "columns" else usual, []
        for times in (1, 10):
            study = made_up(
                own := folder / f"{what}{times}{method}", **start | {what: times * start[what]}
            )
            steps = (
                f"train {study} --method {method} --out model",
                f"predict model {study} --out risks.csv",
            )
            found.append(np.array([seconds(words, own) for words in steps]))
        to_train, to_predict = found[1] / found[0]
        yield f"Ten times {start[what]:,} {what}, {method}: train {to_train:.1f}, predict {to_predict:.1f}"


def main() -> None:
    parts = {part.__name__: part for part in (commands, studies, busy, trees, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--release", type=lambda text: Path(text).resolve())
    parser.add_argument("--size", type=float, default=1)
    parser.add_argument("--only", nargs="+")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for line in parts[given.part](Path(folder), given):
            print(line, flush=True)


if __name__ == "__main__":
    main()
