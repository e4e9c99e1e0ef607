"""The paper's tables from one held-out site, for a network too costly to fit in every fold."""

import argparse
import time

import polars as pl

from crossward.api.prepare import as_study, prepare
from crossward.fitting.steps import Experiment, Step
from crossward.methods.registry import expand
from crossward.metrics.scores import score

SCORES = ("auroc", "auprc", "brier", "ece")


def mean_over_sites(rows: pl.DataFrame) -> tuple[float, ...]:
    sites = rows.partition_by("site")
    scores = [score(site["label"].to_numpy(), site["risk"].to_numpy()) for site in sites]
    return pl.DataFrame(scores).select(SCORES).mean().row(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("site")
    parser.add_argument("--methods", default="paper")
    given = parser.parse_args()
    study = as_study(given.study)
    experiment = Experiment(prepare(study).cohort.examples, study)
    tested = experiment.view(given.site).tested.rows
    print("method", *SCORES, *SCORES, "probe", "parameters", "steps", "seconds", sep=" | ")
    for method in expand(given.methods.split(",")):
        started = time.perf_counter()
        found = experiment.take(Step(method, given.site, study.seed))
        rows, notes = tested.with_columns(risk=pl.Series(found["risks"]["risk"])), found["notes"]
        known, unseen = rows.filter(pl.col("site") != given.site), rows.filter(site=given.site)
        print(
            method,
            *(f"{value:.3f}" for part in (known, unseen) for value in mean_over_sites(part)),
            f"{notes['probe']['linear']:.1%}",
            f"{notes['parameters']:,}",
            notes["checks"][-1]["step"],
            f"{time.perf_counter() - started:.0f}",
            sep=" | ",
            flush=True,
        )


if __name__ == "__main__":
    main()
