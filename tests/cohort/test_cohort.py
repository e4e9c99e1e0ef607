import polars as pl
import pytest
import yaml

from crossward import InputError
from crossward.cohort.groups import assign_folds
from helpers import at, cohort_of, variant, write_study

TASK = {"label": "y"}


def excluded(cohort):
    return {step.reason: step.by_site for step in cohort.flow if step.excluded}


def test_the_flow_counts_failed_and_unknown_apart(tmp_path):
    stays = {
        "subject_id": range(6),
        "site": ["a", "a", "a", "b", None, "b"],
        "place": ["HOME", "HOME", "HOSPICE", None, "HOME", "HOME"],
        "y": [0, 1, 0, 0, 0, None],
    }

    def cohort(criterion):
        return cohort_of(write_study(tmp_path, stays, task=TASK, include={"home": criterion}))

    with pytest.raises(InputError, match=r"include\.home.*blank in 1 stays"):
        cohort("place <> 'HOSPICE'")
    assert excluded(cohort({"where": "place <> 'HOSPICE'", "if_unknown": "exclude"})) == {
        "No site recorded": {"(blank)": 1},
        "Criterion home: not met": {"a": 1},
        "Criterion home: unknown": {"b": 1},
        "Outcome unknown: blank": {"b": 1},
    }
    assert cohort({"where": "place <> 'HOSPICE'", "if_unknown": "include"}).labelled.height == 3
    with pytest.raises(InputError, match=r"Nobody is left.*Criterion home"):
        cohort("subject_id < 0")


def test_a_subject_belongs_to_the_site_of_their_first_eligible_stay(tmp_path):
    stays = {
        "subject_id": 1,
        "stay_id": list("dcba"),
        "n": [8, 9, 10, 11],
        "site": list("abab"),
        "y": [0, 0, 0, 1],
    }
    study = write_study(
        tmp_path, stays, data={"order_by": "n"}, task=TASK, include={"late": "n > 8"}
    )
    cohort = cohort_of(study)
    assert cohort.labelled["stay_id"].to_list() == ["c", "a"]
    assert excluded(cohort)["Subject's first eligible stay was in another site"] == {"a": 1}


def test_separate_sources_hold_separate_people(tmp_path):
    for name in ("north", "south"):
        events = {"subject_id": [1, 2], "time": at(1), "code": [f"{name} 1", f"{name} 2"]}
        write_study(tmp_path / name, {"subject_id": [1, 2], "start": at(0), "y": [0, 1]}, events)
    (tmp_path / "both.yaml").write_text(
        yaml.safe_dump(
            {"data": [{"path": "north"}, {"path": "south"}], "task": TASK | {"predict_at": "2h"}}
        )
    )
    examples = cohort_of(tmp_path / "both.yaml").examples
    rows = examples.rows
    assert examples.inputs["code"].to_list() == ["north 1", "north 2", "south 1", "south 2"]
    assert rows["subject"].n_unique() == 4
    assert rows.select("site", "subject_id").rows() == [
        (s, i) for s in ("north", "south") for i in "12"
    ]


def test_splits_are_by_subject_and_in_proportion(simulated):
    rows = cohort_of(simulated).labelled
    subjects = rows.group_by("subject").agg(pl.col("part").unique(), pl.col("label").max())
    assert subjects.height < rows.height
    assert subjects["part"].list.len().max() == 1
    for _, members in subjects.explode("part").group_by("label"):
        shares = dict(members["part"].value_counts(normalize=True).rows())
        assert shares == pytest.approx(
            {"training": 0.7, "validation": 0.15, "test": 0.15}, abs=0.02
        )


def test_the_order_of_rows_plays_no_part(simulated, tmp_path):
    def shuffle(table):
        return table.sample(fraction=1, shuffle=True, seed=0)

    assert (
        cohort_of(variant(simulated, tmp_path, shuffle, shuffle)).fingerprint
        == cohort_of(simulated).fingerprint
    )


def test_environments_cross_sites_periods_and_pathways(simulated, tmp_path):
    rows = cohort_of(variant(simulated, tmp_path, environment=["site", "year", "pathway"])).labelled
    assert "Hospital 2 / 2020 / elective" in rows["environment"]
    assert rows["fold"].n_unique() == 3


@pytest.mark.parametrize(("hours", "data"), [(24 * 365 * 150, {}), (0, {"dates_shifted": True})])
def test_shifted_dates_allow_no_calendar_hold_out(tmp_path, hours, data):
    stays = {"subject_id": [1, 2], "start": [at(hours), at(9000)], "y": [0, 1]}
    with pytest.raises(InputError, match="shifted for privacy"):
        cohort_of(write_study(tmp_path, stays, data=data, task=TASK, hold_out="year"))


def test_folds_balance_sites_and_keep_periods_in_order():
    assert assign_folds({"a": 9, "b": 5, "c": 4}, 2, in_order=False) == {
        "a": "fold 1",
        "b": "fold 2",
        "c": "fold 2",
    }
    years = assign_folds(dict.fromkeys(["2022", "2020", "2021", "2023"], 1), 2, in_order=True)
    assert (years["2021"], years["2022"]) == ("2020 to 2021", "2022 to 2023")
