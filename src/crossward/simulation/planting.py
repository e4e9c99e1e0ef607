"""Planted practice: real patients' physiology, dealt to made-up hospitals with made-up habits."""

from typing import Literal

import numpy as np
import polars as pl
from scipy.special import expit

Kind = Literal["nothing", "ordering", "thinning", "offsets"]

SITES = 4
ORDERS = 8


def plant(
    stays: pl.DataFrame, events: pl.DataFrame, kind: Kind, seed: int, hours: float
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The stays with a new `site`, and the events as that site would have recorded them.

    `stays` has subject_id and label. `events` has subject_id, time (up to `hours`), code and value.
    One seed deals the same patients to the same sites for every kind.
    """
    random = np.random.default_rng(seed)
    site = random.integers(SITES, size=stays.height)
    # How ill the patient looks, which habits follow.
    impression = 1.5 * stays["label"].to_numpy() + random.normal(size=stays.height)
    impression = (impression - impression.mean()) / impression.std()

    if kind == "ordering":
        level, slope = (random.normal(0, sd, (SITES, ORDERS))[site] for sd in (0.6, 0.5))
        counts = random.poisson(np.exp(0.5 + level + slope * impression[:, None]))
        stay, order = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), ORDERS)
        orders = pl.DataFrame(
            {
                "subject_id": stays["subject_id"].gather(stay),
                "time": random.uniform(0, hours, len(stay)),
                "code": "order_" + pl.Series(order).cast(pl.String),
            }
        )
        events = pl.concat([events, orders], how="diagonal_relaxed")
    elif kind != "nothing":
        stay = (
            events["subject_id"].replace_strict(stays["subject_id"], range(stays.height)).to_numpy()
        )
        code = events["code"].rank("dense").to_numpy() - 1

        def habit(sd: float) -> np.ndarray:
            return random.normal(0, sd, (SITES, code.max() + 1))[site[stay], code]

        if kind == "thinning":
            kept = expit(habit(1.0) + habit(0.7) * impression[stay])
            events = events.filter(random.random(events.height) < kept)
        else:
            events = events.with_columns(
                pl.col("value") + pl.col("value").std().over("code") * habit(0.5)
            )
    return stays.with_columns(site=site + 1), events
