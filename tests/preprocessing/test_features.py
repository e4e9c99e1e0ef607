from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm

from crossward.cohort.examples import Examples
from crossward.cohort.groups import merge_environments
from crossward.data.schema import INPUT_SCHEMA
from crossward.nn.settings import NetworkSettings
from crossward.outcomes.binary import BINARY
from crossward.preprocessing.summaries import summary_matrix
from crossward.preprocessing.tokens import Tokeniser
from crossward.preprocessing.vocabulary import Vocabulary
from helpers import cohort_of, write_study


def examples(rows, **inputs):
    table = pl.DataFrame({"hours": 1.0, "value": None, "category": None} | inputs, strict=False)
    return Examples(
        pl.DataFrame({"subject": range(rows)}),
        table.select(INPUT_SCHEMA.names()).cast(INPUT_SCHEMA),
    )


IDENTITY = Vocabulary(["hr"], [1.0], [([-3.0, 3.0], [-3.0, 3.0])])
SERIES = examples(
    2, row=1, code=["hr"] * 4 + ["new"], hours=[9, 6, 2, 1, 1], value=[1, -2, 2, 0.5, 7]
)


def test_values_become_normal_scores_and_outliers_are_harmless():
    values = np.exp(np.random.default_rng(0).normal(size=5000))
    vocabulary = Vocabulary.fit(examples(5000, row=range(5000), code="x", value=values))
    new = examples(4, row=range(4), code="x", value=[*np.quantile(values, [0.1, 0.5, 0.9]), 1e30])
    assert vocabulary.encode(new).value == pytest.approx([*norm.ppf([0.1, 0.5, 0.9]), 3], abs=0.01)
    assert values.min() < min(vocabulary.scales[0][0]) < max(vocabulary.scales[0][0]) < values.max()


def test_what_is_a_number_and_what_is_a_category(tmp_path):
    stays = {
        "subject_id": range(21),
        "y": [0, 1, 1] * 7,
        "age": ["50", "60", "> 89", "NA"] * 5 + ["inf"],
        "back": ["<30", ">30", "NO", "None"] * 5 + ["rare"],
    }
    study = write_study(tmp_path, stays, data={"static": ["age", "back"]}, task={"label": "y"})
    vocabulary = Vocabulary.fit(cohort_of(study).examples)
    assert vocabulary.codes == [
        "stay.age",
        *(f"stay.back={c}" for c in ("<30", ">30", "no", "none")),
    ]
    assert max(vocabulary.scales[0][0]) == 89


def test_summaries_agree_with_numpy():
    found = summary_matrix(SERIES, replace(IDENTITY, span=12.0), lambda counts: [counts])
    x, t = np.array([1, -2, 2, 0.5]), -np.array([9, 6, 2, 1]) / 12
    trend = np.polyfit(t, x, 1)[0] * 4 * t.var() / (4 * t.var() + 1 / 8)
    expected = [
        0.5,
        1,
        -2,
        2,
        0.375,
        np.median(x),
        np.average(x, weights=np.exp(4 * t)),
        x.std(),
        trend,
    ]
    assert found.toarray() == pytest.approx(np.array([[0] * 10, [*expected, 4]]), abs=1e-4)


def test_both_ways_of_making_tokens():
    events = Tokeniser(IDENTITY, NetworkSettings(tokens="event"), [])(SERIES)
    assert events.values.flatten().tolist() == [1, -2, 2, 0.5]
    assert events.age.tolist() == sorted(events.age.tolist(), reverse=True)
    windows = Tokeniser(IDENTITY, NetworkSettings(windows=2), [4.0])(SERIES)
    assert windows.values[:, :5].tolist() == [[0.5, 2, 0.5, 2, 1.25], [-2, 1, -2, 1, -0.5]]
    assert windows.count.exp().tolist() == [2, 2]
    assert windows.lengths.tolist() == [0, 2]


def test_a_long_stay_keeps_its_most_recent_tokens_and_says_so(caplog):
    long = examples(1, row=0, code="hr", hours=range(20, 0, -1), value=[-1] * 4 + [1] * 16)
    tokens = Tokeniser(IDENTITY, NetworkSettings(tokens="event", max_tokens=16), [])(long)
    assert tokens.values.flatten().tolist() == [1] * 16
    assert "network.max_tokens" in caplog.text


def test_a_hundred_thousand_codes_are_stored_sparsely():
    many = examples(
        50_000, row=np.arange(500_000) // 10, code=[f"c{n % 100_000}" for n in range(500_000)]
    )
    counts = summary_matrix(many, Vocabulary.fit(many), lambda counts: [counts])
    assert counts.shape == (50_000, 20_000)
    assert counts.nnz == 100_000


def test_environments_merge_until_each_has_enough_outcomes():
    outcomes = {"a": 40, "b": 30, "c": 3, "d": 3, "e": 0}
    rows = pl.DataFrame(
        [(name, int(n < count)) for name, count in outcomes.items() for n in range(100)],
        ["environment", "label"],
        orient="row",
    ).with_row_index("subject")
    assert merge_environments(rows, BINARY, 512) == {"a": 0, "b": 1, "c": 2, "d": 2, "e": 2}
    assert merge_environments(rows, BINARY, 32) == {"a": 0, "b": 1, "c": 1, "d": 1, "e": 1}
