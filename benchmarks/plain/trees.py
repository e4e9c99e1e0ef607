"""What a user would write for a table, with the fits that `boosted_trees` makes."""

import sys
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
import yaml

study = yaml.safe_load(Path(sys.argv[1]).read_text())
data = study["data"]
table = pl.read_csv(Path(data["path"], data["stays"]), null_values="NA")
x = table.select(data["static"]).to_dummies(pl.selectors.string()).cast(pl.Float32).to_numpy()
y, site = (
    table[study["task"]["label"]].to_numpy(),
    table[data["columns"]["site"]].rank("dense").to_numpy(),
)
turn = np.random.default_rng(0).permutation(len(y))
KEYS = {
    **{"objective": "binary", "learning_rate": 0.04, "lambda_l2": 30, "feature_fraction": 0.4},
    **{
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "extra_trees": True,
        "max_bin": 63,
        "verbosity": -1,
    },
    "min_data_in_leaf": max(20, round(8 / y.mean())),
}


def fit(rows: np.ndarray, member: int) -> lightgbm.Booster:
    """One row of no weight lies above the rest, so that a 0/1 column can be split."""
    unseen = turn % 7 == member
    own = rows & ~unseen
    training = lightgbm.Dataset(
        np.vstack([x[own], np.nanmax(x, 0) + 1]),
        np.append(y[own], 0),
        weight=np.append(np.ones(own.sum()), 0),
    )
    validation = lightgbm.Dataset(x[rows & unseen], y[rows & unseen])
    stop = lightgbm.early_stopping(100, verbose=False)
    return lightgbm.train(KEYS | {"seed": member}, training, 3000, [validation], callbacks=[stop])


# Three fits with sites left out, for how much sites differ, and then the ensemble.
for fold in range(3):
    fit((turn < 20_000) & (site % 3 != fold), 0).predict(x[(turn < 20_000) & (site % 3 == fold)])
members = 3 if 0.85 * y.sum() < 2000 else 1
risks = np.mean([fit(turn >= 0, member).predict(x) for member in range(members)], 0)
pl.DataFrame({"risk": risks}).write_csv("plain.csv")
