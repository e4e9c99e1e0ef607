import polars as pl
import pytest
from scipy.stats import chi2_contingency, kruskal

import crossward
from crossward.metrics.scores import ece_floor, score
from crossward.simulation.settings import Simulation
from crossward.simulation.write import simulate_tables
from helpers import cohort_of

OFF = dict.fromkeys(("measuring", "ordering", "offsets", "coding", "case_mix"), 0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return crossward.simulate(tmp_path_factory.mktemp("simulation"), subjects=1000).parent


@pytest.mark.parametrize("study", ["study.yaml", "deterioration.yaml", "readmission.yaml"])
def test_the_true_risks_are_calibrated_for_the_labels_that_the_tasks_derive(folder, study):
    rows = cohort_of(folder / study).labelled
    label, risk = rows["label"].to_numpy(), rows["true_risk"].to_numpy()
    assert 0.05 < label.mean() < 0.25
    assert score(label, risk)["ece"] < 2 * ece_floor(risk)
    assert score(label, risk)["auroc"] > 0.7


def test_practice_never_touches_the_patient():
    plain, practised = (simulate_tables(Simulation(subjects=100, practice=p)) for p in (0, 2))
    assert plain[0].drop("comorbidities").equals(practised[0].drop("comorbidities"))
    assert not plain[1].equals(practised[1])


def differs_by_site(**dials):
    """Which aspects of the record tell the sites apart."""
    stays, events, _ = simulate_tables(Simulation(subjects=400, **OFF | dials))
    first = events.join(stays.select("stay_id", "site"), on="stay_id")

    def counts(code):
        per_stay = (
            first.filter(pl.col("code").str.starts_with(code)).group_by("site", "stay_id").len()
        )
        return [part["len"] for part in per_stay.partition_by("site")]

    temperature = first.filter(code="temperature").unique("stay_id", keep="first")
    coded = first.filter(pl.col("code").str.starts_with("DIAGNOSIS")).group_by("site", "code").len()
    tests = {
        "measuring": kruskal(*counts("heart_rate")),
        "ordering": kruskal(*counts("ORDER")),
        "offsets": kruskal(*(part["value"] for part in temperature.partition_by("site"))),
        "coding": chi2_contingency(coded.pivot("code", index="site").drop("site").to_numpy()),
        "case_mix": kruskal(*(p["age"] for p in stays.unique("subject_id").partition_by("site"))),
    }
    return {name for name, test in tests.items() if test.pvalue < 1e-4}


@pytest.mark.parametrize("dial", ["measuring", "ordering", "offsets", "coding"])
def test_each_dial_moves_only_its_own_part_of_the_record(dial):
    assert differs_by_site(**{dial: 2}) == {dial}


def test_case_mix_is_a_dial_of_its_own():
    assert differs_by_site() == set()
    assert "case_mix" in differs_by_site(case_mix=2)
