"""The time of `evaluate`, with its intervals and report, in calls of scikit-learn's roc_auc_score.

Usage: python benchmarks/evaluation.py [PREDICTIONS]
"""

import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import crossward


def main(rows: int = 1_000_000) -> None:
    random = np.random.default_rng(0)
    subject, risk = random.integers(rows // 2, size=rows), expit(random.normal(-2.5, 1.2, rows))
    label = random.random(rows) < risk
    table = pl.DataFrame({"subject_id": subject, "label": label, "risk": risk})
    for sites in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            table.with_columns(site=subject % sites).write_parquet(
                path := Path(scratch) / "risks.parquet"
            )
            calls = timeit.repeat(lambda: roc_auc_score(label, risk), number=1, repeat=5)
            began = time.perf_counter()
            crossward.evaluate(path, Path(scratch) / "report")
            seconds = time.perf_counter() - began
        print(f"{sites} sites: {seconds:.1f} s, or {seconds / statistics.median(calls):.0f} calls")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
