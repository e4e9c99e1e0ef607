"""On simulated stays: fusion against each modality alone, an absent modality, and memory.

Usage: python benchmarks/modalities.py [SUBJECTS]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

import crossward
from crossward.metrics.scores import score

HELD_OUT = "Hospital 4"
STUDY = """\
data: {{path: ., recordings: {name}.csv, events: []}}
task: {{kind: mortality, predict_at: 24h}}
include: {{others: "site <> '{held_out}'"}}
"""


def study_with(folder: Path, *kinds: str) -> Path:
    """A study whose only inputs are these recordings."""
    name = "_".join(kinds)
    table = pl.read_csv(folder / "recordings.csv", infer_schema=False)
    table.filter(pl.col("kind").is_in(kinds)).write_csv(folder / f"{name}.csv")
    (folder / f"{name}.yaml").write_text(STUDY.format(name=name, held_out=HELD_OUT))
    return folder / f"{name}.yaml"


def external_auroc(model: Path, study: Path) -> float:
    stays = pl.read_csv(study.parent / "stays.csv")
    risks = crossward.predict(model, study).filter(site=HELD_OUT, status="scored")
    rows = risks.join(stays, on="stay_id")
    return score(rows["died"].to_numpy(), rows["risk"].to_numpy())["auroc"]


def fusion(folder: Path, subjects: int) -> None:
    crossward.simulate(folder, subjects=subjects, signal=True, image=True, synergy=3)
    alone = {kind: study_with(folder, kind) for kind in ("signal", "image")}
    for name, study in (alone | {"both": study_with(folder, *alone)}).items():
        crossward.train(study, folder / name, method="practice_invariant")
        print(f"trained on {name}: AUROC {external_auroc(folder / name, study):.3f} at {HELD_OUT}")
    for name, study in alone.items():
        print(f"trained on both, given only {name}: {external_auroc(folder / 'both', study):.3f}")


def peak_memory(folder: Path, subjects: int) -> int:
    crossward.simulate(folder, subjects=subjects, signal=True, image=True)
    study = study_with(folder, "signal", "image")
    study.write_text(study.read_text() + "images: {size: 160}\ntraining: {max_steps: 30}\n")
    words = [sys.executable, "-m", "crossward", "train", study, "--out", folder / "model"]
    words += ["--method", "practice_invariant"]
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("Training failed.")
    return usage.ru_maxrss


if __name__ == "__main__":
    subjects = int(sys.argv[1]) if sys.argv[1:] else 1000
    with tempfile.TemporaryDirectory() as scratch:
        # First, since a child process starts out counting its parent's memory.
        few, many = (
            peak_memory(Path(scratch) / str(n), n) for n in (max(20, subjects // 10), subjects)
        )
        print(f"peak memory with ten times the recordings: {many / few:.2f} times")
        fusion(Path(scratch) / "fusion", subjects)
