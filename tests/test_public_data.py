"""The benchmarks' cohorts, against counts from a separate implementation."""

import shutil
from collections import Counter

import pytest

import crossward
from helpers import ROOT, outcomes_of, write_study

COUNTS = {
    "physionet2019": [("A", 19_582, 603), ("B", 19_321, 379)],
    "physionet2012": [("1", 1167, 153), ("2", 1656, 77), ("3", 2917, 561), ("4", 2260, 331)],
    "diabetes130": [
        ("emergency", 51_003, 5880),
        ("other", 6829, 731),
        ("referral", 26_626, 2589),
        ("transfer", 5318, 481),
    ],
}


@pytest.mark.parametrize("name", COUNTS)
def test_benchmark_cohorts(public_data, name):
    study = shutil.copy(ROOT / "benchmarks" / f"{name}.yaml", public_data(name).parent.parent)
    assert crossward.check(study).sites.select("site", "rows", "outcomes").rows() == COUNTS[name]


def test_mortality_and_readmission_in_the_mimic_admissions_table(public_data, tmp_path):
    data = {
        "path": str(public_data("mimic4_demo") / "hosp" / "admissions.csv.gz"),
        "columns": {
            "stay_id": "hadm_id",
            "start": "admittime",
            "end": "dischtime",
            "death_time": "deathtime",
        },
        "follow_up_end": "complete",
    }

    def counts(**task):
        return Counter(outcomes_of(write_study(tmp_path, None, data=data, task=task)))

    mortality = counts(kind="mortality", predict_at="24h")
    assert (mortality[0] + mortality[1], mortality[1]) == (245, 14)
    assert counts(kind="readmission") == {
        0: 207,
        1: 50,
        "Died in hospital": 15,
        "Transferred (next stay within 1h)": 3,
    }
