import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

from crossward.simulation.planting import plant


@pytest.fixture(scope="module")
def real():
    random, n = np.random.default_rng(0), 4000
    stays = pl.DataFrame({"subject_id": range(n), "label": (random.random(n) < 0.3) * 1})
    events = stays.select("subject_id").join(
        pl.DataFrame({"code": [f"c{k}" for k in range(30)]}), how="cross"
    )
    return stays, events.with_columns(time=1.0, value=3 * random.normal(size=events.height))


def test_every_kind_deals_the_same_sites_and_leaves_the_outcomes(real):
    dealt = [
        plant(*real, kind, 1, 48)[0] for kind in ("nothing", "ordering", "thinning", "offsets")
    ]
    assert all(stays.equals(dealt[0]) for stays in dealt)
    assert dealt[0].drop("site").equals(real[0])
    assert plant(*real, "nothing", 1, 48)[1].equals(real[1])


def test_the_habits_have_their_stated_sizes(real):
    stays, events = plant(*real, "offsets", 0, 48)
    offsets = events.join(stays, on="subject_id").group_by("site", "code").agg(pl.mean("value") / 3)
    assert offsets["value"].std() == pytest.approx(0.5, rel=0.2)

    stays, events = plant(*real, "thinning", 0, 48)
    kept = events.join(stays, on="subject_id").group_by("site", "code").len()["len"] / 1000
    assert np.log(kept / (1 - kept)).std() == pytest.approx(0.9, rel=0.25)

    stays, events = plant(*real, "ordering", 0, 48)
    orders = events.filter(pl.col("value").is_null()).pivot(
        "code", index="subject_id", values="time", aggregate_function="len"
    )
    links = [
        sm.GLM(
            site[code].to_numpy(), sm.add_constant(site["label"].to_numpy()), sm.families.Poisson()
        )
        .fit()
        .params[1]
        for site in stays.join(orders, on="subject_id", how="left")
        .fill_null(0)
        .partition_by("site")
        for code in orders.columns[1:]
    ]
    gap = 1.5 / np.sqrt(1 + 1.5**2 * 0.21)  # between the classes' impressions
    assert (len(links), np.std(links) / gap) == pytest.approx((32, 0.5), rel=0.3)
