"""Ten times the stays: the time and peak memory of some commands.

Usage: python benchmarks/scale.py [EVENTS [NAME ...]]. Memory is read from /proc, so it needs Linux.
"""

import math
import re
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

READING = Path(__file__).with_name("reading.py")
EVENTS_A_STAY, EVENTS_A_FILE = 200, 5_000_000
# Every event is an input. The outcome is noise, since only the cost matters.
STUDY = """\
data: {path: ., static: [age], events: events*.parquet}
task: {label: died, predict_at: 72h}
training: {max_epochs: 1, max_steps: 1000000}
ensemble: {members: 1}
trees: {max_trees: 30}
"""
COMMANDS = {
    "check": ["check", "study.yaml"],
    "one epoch": ["train", "study.yaml", "--method", "practice_invariant", "--out", "model"],
    "predict": ["predict", "model", "study.yaml", "--out", "risks.parquet"],
    "trees": ["train", "study.yaml", "--method", "boosted_trees", "--out", "trees"],
    "recalibrate": ["recalibrate", "trees", "study.yaml", "--out", "recalibrated"],
}


def write(folder: Path, events: int) -> None:
    tables = runpy.run_path(str(READING))["tables"]
    folder.mkdir()
    stays, size = [], min(events, EVENTS_A_FILE)
    for number in range(math.ceil(events / size)):
        own, table = tables(size, 40, first=number * size // EVENTS_A_STAY)
        table.write_parquet(folder / f"events{number}.parquet")
        stays.append(own)
    pl.concat(stays).write_parquet(folder / "stays.parquet")
    (folder / "study.yaml").write_text(STUDY)


def measured(words: list[str], folder: Path) -> tuple[float, float]:
    """Seconds, and the peak of memory in GB that no file backs."""
    began, peak = time.perf_counter(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [sys.executable, "-m", "crossward", *words], cwd=folder, **quiet
    ) as process:
        while process.poll() is None:
            if found := re.search(
                r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()
            ):
                peak = max(peak, int(found[1]))
            time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"crossward {words[0]} failed")
    return time.perf_counter() - began, peak * 1024 / 1e9


def main(size: str = "5000000", *names: str) -> None:
    events = int(size)
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as scratch:
        folders = [Path(scratch) / "small", Path(scratch) / "large"]
        for folder, times in zip(folders, (1, 10), strict=True):
            write(folder, times * events)
        for name in names or COMMANDS:
            (seconds, memory), (more_seconds, more_memory) = (
                measured(COMMANDS[name], f) for f in folders
            )
            print(
                f"{name}: {seconds:.0f} s to {more_seconds:.0f} s, {more_seconds / seconds:.1f} times; "
                f"{memory:.2f} GB to {more_memory:.2f} GB, {more_memory / memory:.2f} times",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
