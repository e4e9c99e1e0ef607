"""The changes of practice that `stress` plants, each at several strengths.

They are made to inputs that are already cut at the prediction time, and none sees an outcome. A
stronger change removes all that a weaker one does.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy

from crossward.cohort.examples import RECORD, Examples
from crossward.data.schema import STATIC_PREFIX
from crossward.model.model import Model

MOST_VARIABLES = 3
ROUTINE = 0.9  # a test that more stays than this have is not left to anyone's discretion
TIMED = pl.col("hours").is_not_null()


class Scenario(NamedTuple):
    kind: str
    change: str
    strength: str
    examples: Examples


def scenarios(model: Model, examples: Examples, risk: np.ndarray) -> Iterator[Scenario]:
    """Only those that apply to these data. Single variables are those that the model leans on most."""
    for plant in (_measuring, _losses, _offsets, _late_charting):
        yield from plant(model, examples)
    yield from _ordering(examples, risk)


def _leaned_on(model: Model, examples: Examples, size: str) -> list[str]:
    parts = model.profile.parts.filter(
        pl.col("variable").is_in(examples.events["code"].unique().implode())
    )
    return parts.sort(size, "variable", descending=[True, False])["variable"].to_list()


def _measuring(model: Model, examples: Examples) -> Iterator[Scenario]:
    if examples.events["hours"].count():
        for kept, strength in ((0.75, "three quarters"), (0.5, "half"), (0.25, "a quarter")):
            changed = replace(examples, events=thinned(examples.events, kept))
            yield Scenario("thinning", "Measuring less often", f"{strength} as often", changed)


def _losses(model: Model, examples: Examples) -> Iterator[Scenario]:
    ranked = _leaned_on(model, examples, "both_size")
    tests = [name for name in ranked if not name.startswith(STATIC_PREFIX)] or ranked
    marks = {name: pl.col("code") == name for name in tests[:MOST_VARIABLES]}
    modalities = examples.recordings["modality"].unique().sort().to_list()
    if modalities and examples.events.height:
        marks[RECORD] = pl.lit(True)
    strengths = {0.25: "for a quarter of stays", 0.5: "for half of stays", 1.0: "for all stays"}
    for name, mark in marks.items():
        kind, what = ("lost_modality", "the record") if name == RECORD else ("lost_test", name)
        for share, strength in strengths.items():
            changed = replace(examples, events=lost(examples, examples.events, mark, share))
            yield Scenario(kind, f"Losing {what.removeprefix(STATIC_PREFIX)}", strength, changed)
    for name in modalities:
        for share, strength in strengths.items():
            kept = lost(examples, examples.recordings, pl.col("modality") == name, share)
            yield Scenario(
                "lost_modality", f"Losing the {name}", strength, replace(examples, recordings=kept)
            )


def _offsets(model: Model, examples: Examples) -> Iterator[Scenario]:
    vocabulary = model.vocabulary
    scales = {code: scale for code, scale in vocabulary.scale_of.items() if len(scale[0]) > 5}
    ranked = [name for name in _leaned_on(model, examples, "values_size") if name in scales]
    measured = [name for name in ranked if not name.startswith(STATIC_PREFIX)] or ranked
    for name in measured[:MOST_VARIABLES]:
        quantiles, levels = scales[name]
        sd = float(np.ptp(np.interp([-1, 1], levels, quantiles))) / 2
        for size in (-0.5, -0.25, 0.25, 0.5):
            changed = replace(examples, events=offset(examples.events, name, size * sd))
            strength = f"{size * sd:+.3g} {model.schema.units.get(name, '')} ({size:+g} SD)"
            change = f"A device offset in {name.removeprefix(STATIC_PREFIX)}"
            yield Scenario("offset", change, " ".join(strength.split()), changed)


def _late_charting(model: Model, examples: Examples) -> Iterator[Scenario]:
    stays = examples.last_rows()
    hours = pl.concat(table.select("row", "hours") for table in (stays.inputs, stays.recordings))
    # How far back a usual stay's inputs reach. One long stay must not set it.
    if not (window := hours.group_by("row").agg(pl.max("hours")).select(pl.median("hours")).item()):
        return
    for delay in (float(f"{window * share:.1g}") for share in (1 / 24, 1 / 8, 1 / 4)):
        changed = charted_late(examples, delay)
        yield Scenario("late_charting", "Late charting", f"by {delay:g} h", changed)


def _ordering(examples: Examples, risk: np.ndarray) -> Iterator[Scenario]:
    """The model's own risk stands for how ill a patient looks, so that no outcome is needed."""
    stays = examples.last_rows()
    shares = (
        stays.inputs.drop_nulls("hours").group_by("code").agg(pl.col("row").n_unique() / len(stays))
    )
    codes = shares.filter(pl.col("row") < ROUTINE)["code"].to_list()
    looks_ill = scipy.stats.rankdata(risk) / len(risk)
    for who, spared in (("well", 1 - looks_ill), ("ill", looks_ill)) if codes else ():
        for most in (0.5, 1.0):
            inputs = ordered_by_impression(examples.events, codes, 1 - most * spared)
            change = f"Ordering less for those who look {who}"
            yield Scenario(
                "ordering", change, f"up to {most:.0%} fewer", replace(examples, events=inputs)
            )


def thinned(inputs: pl.DataFrame, kept: float, seed: int = 0) -> pl.DataFrame:
    """Each event is kept with this chance."""
    return inputs.filter(~TIMED | (_luck(inputs.height, seed) < kept))


def lost(
    examples: Examples, table: pl.DataFrame, what: pl.Expr, share: float, seed: int = 0
) -> pl.DataFrame:
    """This share of the stays has none of the rows that `what` marks."""
    stay = examples.timeline.stay[table["row"].to_numpy()]
    return table.filter(~(what & (_luck(examples.timeline.stays, seed).gather(stay) < share)))


def offset(inputs: pl.DataFrame, code: str, amount: float) -> pl.DataFrame:
    """A device reads this much higher."""
    return inputs.with_columns(pl.col("value") + pl.when(code=code).then(amount).otherwise(0))


def charted_late(examples: Examples, hours: float) -> Examples:
    """Everything is stamped this much later, so the latest events miss the prediction."""
    timeline = examples.timeline
    return replace(
        examples,
        events=timeline.delayed(examples.events, hours),
        recordings=timeline.apart().delayed(examples.recordings, hours),
    )


def ordered_by_impression(
    inputs: pl.DataFrame, codes: Collection[str], kept: np.ndarray, seed: int = 0
) -> pl.DataFrame:
    """Each event with one of these codes is kept with its row's chance."""
    dropped = _luck(inputs.height, seed) >= pl.Series(kept).gather(inputs["row"])
    return inputs.filter(~(TIMED & pl.col("code").is_in(list(codes)) & dropped))


def _luck(count: int, seed: int) -> pl.Series:
    return pl.Series(np.random.default_rng(seed).random(count))
