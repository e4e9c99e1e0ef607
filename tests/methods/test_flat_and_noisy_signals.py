import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import crossward
from helpers import QUICK, at, write_study


def study_of(folder, signals, rate, **stays):
    """For each stay, a list of arrays."""
    folder.mkdir()
    rows = [(n, f"{n}_{k}.npy", x) for n, own in enumerate(signals) for k, x in enumerate(own)]
    for _, name, x in rows:
        np.save(folder / name, x)
    table = pl.DataFrame([row[:2] for row in rows], ["subject_id", "path"], orient="row")
    table.with_columns(time=at(0.5)).write_csv(folder / "recordings.csv")
    data = {
        "static": ["age"],
        "recordings": [{"file": "recordings.csv", "kind": "signal", "rate": rate}],
    }
    stays = pl.DataFrame({"subject_id": range(len(signals))} | stays).with_columns(start=at(0))
    return write_study(
        folder, stays, data=data, task={"label": "y", "predict_at": "1h"}, hold_out="none", **QUICK
    )


@pytest.mark.parametrize("method", ["logistic", "additive"])
@pytest.mark.parametrize("truth", ["age", "level", "steady"])
def test_kernels_that_are_noise_drown_neither_the_record_nor_the_level(truth, method, tmp_path):
    random = np.random.default_rng(0)
    studies = []
    for name in ("training", "test"):
        y = random.integers(0, 2, 160)
        level = 70 + 20 * y * (truth != "age") + random.integers(0, 3, 160)
        signals = [[own + random.normal(0, 5 * (truth != "steady"), 60)] for own in level]
        age = random.normal(50 + 20 * y * (truth == "age"), 8).round()
        studies.append(study_of(tmp_path / name, signals, 1, y=y, age=age))
    risks = crossward.predict(crossward.train(studies[0], method=method), studies[1])
    assert roc_auc_score(y, risks.sort(pl.col("subject_id").cast(int))["risk"]) > 0.9


@pytest.mark.parametrize("method", ["boosted_trees", "supervised"])
def test_padding_a_flat_recording_or_a_scrap_changes_no_risk(method, tmp_path):
    random, y = np.random.default_rng(0), np.arange(80) % 2
    signals = [[random.normal(0, 1 + own, 500)] for own in y]
    model = crossward.train(
        study_of(tmp_path / "training", signals, 50, y=y, age=50 + np.arange(80) % 7), method=method
    )
    (x,) = signals[1]
    versions = [[x], [np.pad(x, (60, 900))], [x, 0 * x], [x, x[:20]]]
    found = crossward.predict(model, study_of(tmp_path / "new", versions, 50, age=[50] * 4))
    assert found["risk"].to_list() == pytest.approx([found["risk"][0]] * 4)
    assert found["notes"].is_null().to_list() == [True, True, False, False]
