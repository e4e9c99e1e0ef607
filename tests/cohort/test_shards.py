"""Data that are too large to hold, with the limits lowered so that small data count as such."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import crossward
from crossward.api.prepare import prepare
from crossward.cohort import shards
from crossward.cohort.examples import Examples
from crossward.data import store
from crossward.data.parsing import files
from crossward.data.store import Shards
from crossward.methods import neural
from crossward.preprocessing import matrices
from crossward.preprocessing.tokens import map_tokens
from helpers import predictions, variant


@pytest.fixture
def spills_early(monkeypatch):
    monkeypatch.setattr(store, "HELD_EVENTS", 8000)
    monkeypatch.setattr(store, "PART_EVENTS", 9000)
    monkeypatch.setattr(files, "BATCH_BYTES", 2**19)


def still_admitted(stays):
    return stays.with_columns(end=pl.when(pl.col("stay_id") > "S0000050").then("end"))


@pytest.mark.parametrize(
    "task",
    [
        {
            "kind": "deterioration",
            "events": ["vasopressor", "death"],
            "predict_at": {"every": "24h"},
            "lookback": "12h",
        },
        {"kind": "mortality", "predict_at": {"every": "24h"}},
        {"kind": "readmission", "lookback": "400d"},
    ],
)
def test_shards_hold_the_same_cohort(simulated, tmp_path, spills_early, task):
    study = crossward.load_study(variant(simulated, tmp_path / "data", still_admitted, task=task))
    whole, sharded = (prepare(study, spill).cohort for spill in (None, store.SpillPolicy(tmp_path)))
    assert len(list(sharded.examples.parts())) > 2
    assert (sharded.flow, sharded.schema.units) == (whole.flow, whole.schema.units)
    odd = (pl.col("subject") % 3 == 1) & (pl.col("prediction_time").dt.day() % 3 > 0)
    assert_frame_equal(
        Examples.joined(list(sharded.examples.filter(odd).parts())).inputs,
        whole.examples.filter(odd).inputs,
    )


def test_a_study_on_shards_gives_the_same_risks(
    simulated, finished, tmp_path, spills_early, monkeypatch
):
    mapped = []
    monkeypatch.setattr(
        neural, "map_tokens", lambda *given: mapped.append(given) or map_tokens(*given)
    )
    methods = ["practice_invariant", "boosted_trees"]
    crossward.run(simulated, tmp_path, methods=methods)
    assert_frame_equal(
        predictions(tmp_path),
        predictions(finished).filter(pl.col("method").is_in(methods)),
        abs_tol=1e-5,
    )
    assert mapped  # the network read its tokens from disk
    assert not list(tmp_path.rglob(".partial-*"))


def test_a_causal_network_on_shards_and_in_parts_gives_the_same_risks(
    simulated, tmp_path, spills_early, monkeypatch
):
    task = {"kind": "mortality", "predict_at": {"every": "48h"}}
    keys = {"task": task, "network": {"size": "medium", "width": 8}, "max_training_rows": 1000}
    study = crossward.load_study(variant(simulated, tmp_path / "data", **keys))
    study = study.changed({"training.max_steps": 3, "training.batch_size": 32})
    whole = crossward.predict(crossward.train(study, method="supervised"), study)
    monkeypatch.setattr("crossward.cohort.examples.PART_ROWS", 100)
    model = crossward.train(study, tmp_path / "model", method="supervised")
    assert_frame_equal(
        crossward.predict(model, study, tmp_path / "risks.csv").drop("model_id"),
        whole.drop("model_id"),
        abs_tol=1e-5,
    )


def test_predict_streams_to_the_same_risks(simulated, finished, tmp_path, spills_early):
    streamed = crossward.predict(finished / "model", simulated, tmp_path / "risks.csv")
    assert_frame_equal(streamed, crossward.predict(finished / "model", simulated), abs_tol=1e-5)
    assert [path.name for path in tmp_path.iterdir()] == ["risks.csv"]
    hot = variant(
        simulated, tmp_path / "hot", events=lambda e: e.with_columns(pl.col("value") * 30)
    )
    with pytest.raises(crossward.InputError, match="a factor of"):
        crossward.predict(finished / "model", hot, tmp_path / "risks.csv")


def test_check_counts_everyone_and_audits_a_sample_of_each_site(simulated, spills_early):
    study = crossward.load_study(simulated)
    whole, sampled = (prepare(study, spill).cohort for spill in (None, store.SpillPolicy()))
    assert sampled.sites.equals(whole.sites)
    assert 2000 < sampled.sample.inputs.height < 8000 + 4 * len(sampled.sample)
    assert sampled.sample.rows["site"].n_unique() == 3
    same = whole.examples.filter(pl.col("subject").is_in(sampled.sample.rows["subject"].implode()))
    assert_frame_equal(sampled.sample.inputs, same.inputs)


def test_features_come_from_a_bounded_sample(simulated, tmp_path, spills_early, monkeypatch):
    monkeypatch.setattr(shards, "SAMPLED_INPUTS", 5000)
    examples = prepare(crossward.load_study(simulated), store.SpillPolicy(tmp_path)).cohort.examples
    assert 4500 < examples.sample().inputs.height <= 5000


@pytest.mark.parametrize("method", ["logistic", "additive", "boosted_trees"])
def test_a_design_in_mapped_files_gives_the_same_fit(
    method, simulated, tmp_path, spills_early, monkeypatch
):
    held = crossward.predict(crossward.train(simulated, method=method), simulated)
    monkeypatch.setattr(matrices, "CELLS_AT_ONCE", 5000)
    mapped = crossward.predict(
        crossward.train(simulated, tmp_path / "model", method=method), simulated
    )
    assert_frame_equal(mapped.drop("model_id"), held.drop("model_id"), abs_tol=1e-5)


@pytest.mark.parametrize("command", [crossward.recalibrate, crossward.adapt])
def test_a_model_is_updated_from_shards_as_from_memory(
    command, simulated, tmp_path, spills_early, monkeypatch
):
    model = crossward.train(simulated, method="supervised")
    held = crossward.predict(command(model, simulated), simulated)
    monkeypatch.setattr(Shards, "add", lambda *given, add=Shards.add: added.append(add(*given)))
    added = []
    streamed = crossward.predict(command(model, simulated, tmp_path / "new"), simulated)
    assert len(added) > 6
    assert_frame_equal(streamed.drop("model_id"), held.drop("model_id"), abs_tol=1e-5)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new"]


def test_convert_writes_the_same_events_from_shards(simulated, tmp_path, request):
    crossward.convert(simulated, tmp_path / "held")
    request.getfixturevalue("spills_early")
    crossward.convert(simulated, tmp_path / "streamed")
    assert len(list((tmp_path / "streamed" / "data").iterdir())) > 2
    for name in ("data", "labels"):
        held, streamed = (pl.read_parquet(tmp_path / own / name) for own in ("held", "streamed"))
        assert_frame_equal(streamed, held, check_row_order=False)
