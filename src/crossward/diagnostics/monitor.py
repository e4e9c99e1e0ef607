"""One hospital over time, against its own first periods."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from crossward.cohort.examples import Examples
from crossward.data.parsing.names import named
from crossward.data.schema import name_of, without_operands
from crossward.diagnostics.changes import IGNORED, REFUSED, Reference, input_changes
from crossward.diagnostics.series import Series, of_outcomes, of_predictions
from crossward.errors import InputError, quoted
from crossward.evaluation.results import Results
from crossward.evaluation.shapes import Alarm, Chart, ChartPoint, Period, Verdict
from crossward.model.guard import guard
from crossward.model.model import Model
from crossward.model.profile import MOST_SUBJECTS
from crossward.model.statuses import judge, require_some
from crossward.preprocessing.coverage import coverage
from crossward.settings import MIN_CELL_COUNT, SMALL_SAMPLE

USUAL_BASELINES = {"week": 26, "month": 6, "quarter": 2}
# The chance of any false alarm in the whole series, and the shares of it for each kind of test.
FALSE_ALARMS = 0.04
SHARES = {"inputs": 0.3, "observed_over_expected": 0.4, "others": 0.3}
# A stretch of this many periods is tested at each period, so that a small lasting change adds up.
STRETCHES, INPUT_STRETCHES = (1, 2, 4), (1, 4)
MATURED = 0.95  # the share of a period's outcomes that must be known, relative to the baseline's
ALERTING = 0.1  # the share of the baseline's predictions that alert, if no threshold is given
MOST_PERIODS, MOST_SAID = 600, 8


def watch(
    model: Model,
    examples: Examples,
    accept: tuple[str, ...],
    by: str,
    baseline: int | None,
    threshold: float | None,
) -> Results:
    """The rows have a `period`, and any labels are null where they are not yet known."""
    periods = examples.rows["period"].unique().sort().to_list()
    baseline = _checked_baseline(examples.rows, periods, by, baseline)
    # As sites, so that censoring is estimated and patients are ranked within a period.
    turn = pl.col("period").replace_strict(periods, range(len(periods)))
    examples = examples.with_rows(examples.rows.with_columns(site="period", turn=turn))
    is_before = pl.col("turn") < baseline
    before = examples.with_rows(examples.rows.with_columns(site=pl.lit("the baseline"))).filter(
        is_before
    )
    guard(model, before, accept)
    rows = _predicted(model, examples, accept)
    if model.outcome.kind == "continuous":
        threshold = None
    elif threshold is None:
        threshold = float(f"{rows.filter(is_before)['risk'].quantile(1 - ALERTING):.2g}")
    matured = _matured(rows, baseline)
    judged = rows.filter(pl.col("turn").is_in(matured)).drop_nulls(
        ["risk", *{"label"} & {*rows.columns}]
    )
    series = [
        *of_predictions(rows, model.outcome, baseline, threshold),
        *(of_outcomes(judged, examples.outcome, baseline) if matured else ()),
    ]
    series = [one for one in series if math.isfinite(one.usual)]
    charts, alarms = [], list(_input_alarms(model, examples, periods, baseline))
    for one in series:
        kind = one.figure if one.figure in SHARES else "others"
        alike = sum((other.figure in SHARES) == (one.figure in SHARES) for other in series)
        chance = FALSE_ALARMS * SHARES[kind] / alike / len(_stretches(periods, baseline, STRETCHES))
        charts.append(_chart(one, periods, chance))
        alarms += _alarms(one, periods, chance)
    alarms.sort(key=lambda alarm: alarm["found"])
    counts = dict(rows.group_by("turn").agg(pl.col("subject").n_unique()).rows())
    followed = [
        own["turn"][0] for own in judged.partition_by("turn") if examples.outcome.is_followed(own)
    ]
    found = Results(
        by=by,
        threshold=threshold,
        periods={
            name: Period(subjects=_rounded(counts[n]), baseline=n < baseline, matured=n in followed)
            for n, name in enumerate(periods)
        },
        charts=charts,
        alarms=alarms,
    )
    verdict = _verdict(found, model.about.get("labels", {}))
    verdict["cautions"] += _unchecked(found, has_outcomes="label" in rows.columns)
    if absent := coverage(before, model.vocabulary, "The baseline", refuse=False).absent:
        verdict["cautions"].append(
            f"Inputs that are absent even at baseline: {quoted(map(name_of, absent))}."
        )
    if small := [name for n, name in enumerate(periods) if counts[n] < SMALL_SAMPLE]:
        verdict["cautions"].append(
            f"Too small to test alone, with under {SMALL_SAMPLE} subjects: {quoted(small)}."
        )
    return Results(found, verdict=verdict)


def _rounded(count: int) -> int | None:
    """An exact count, less those that a rate is of, would show the few who got no prediction."""
    return None if count < MIN_CELL_COUNT else (count + 5) // 10 * 10


def _checked_baseline(rows: pl.DataFrame, periods: list[str], by: str, given: int | None) -> int:
    if not 2 <= len(periods) <= MOST_PERIODS:
        raise InputError(
            f"The predictions fall in {len(periods):,} {by}{'s' * (len(periods) != 1)}, and monitor "
            "needs 2 to "
            f"{MOST_PERIODS}. Choose another --by, or check their dates."
        )
    sizes = rows["period"].value_counts().sort("period")["count"].to_numpy()
    stray = int(np.argmax(sizes >= np.median(sizes) / 10))  # first periods that are nearly empty
    usual = stray + min(USUAL_BASELINES[by], (len(periods) - stray) // 2)
    count = usual if given is None else given
    if not 0 < count < len(periods):
        raise InputError(
            f"--baseline is {count}, but with {len(periods)} {by}s it must be 1 to {len(periods) - 1}."
        )
    if rows.filter(pl.col("period") <= periods[count - 1])["subject"].n_unique() < 2 * SMALL_SAMPLE:
        raise InputError(
            f"The baseline, {periods[0]} to {periods[count - 1]}, has fewer than {2 * SMALL_SAMPLE} "
            "subjects. Lengthen it with --baseline."
        )
    return count


def _predicted(model: Model, examples: Examples, accept: tuple[str, ...]) -> pl.DataFrame:
    """The rows, with the predictions of those that `predict` would score."""
    rows = examples.rows.with_row_index("place")
    judged = judge(model, examples.with_rows(rows), accept)
    scored = require_some(judged.scored(), judged.remarks)
    columns = model.outcome.columns(model.predictor.counted.predict(scored).logits)
    found = scored.rows.select("place").with_columns(**columns)
    return rows.join(found, on="place", how="left", maintain_order="left")


def _matured(rows: pl.DataFrame, baseline: int) -> list[int]:
    """While outcomes are open, those that are known came early, and are not like the rest."""
    if "label" not in rows.columns:
        return []
    known = pl.col("label").is_not_null()
    usual = rows.filter(pl.col("turn") < baseline).select(known.mean()).item()
    counts = rows.group_by("turn").agg(n=pl.len(), known=known.sum())
    # Some outcomes are never known, and their share varies by chance.
    least = pl.col("n") * MATURED * usual - 3 * (pl.col("n") * usual * (1 - usual)).sqrt()
    return counts.filter(pl.col("known") >= least.clip(1))["turn"].to_list()


def _stretches(periods: list[str], baseline: int, lengths: Sequence[int]) -> list[tuple[int, int]]:
    """Each one's first and last period. Of those that end together, the shortest is first."""
    ends = range(baseline, len(periods))
    return [(last + 1 - n, last) for last in ends for n in lengths if last + 1 - n >= baseline]


def _chart(series: Series, periods: list[str], chance: float) -> Chart:
    points = []
    for turn, period in enumerate(periods):
        rows = series.between(turn, turn)
        value, low, high = series.limits(rows, chance) if series.is_shown(rows) else [np.nan] * 3
        low, high = (low, high) if turn >= series.baseline else (np.nan, np.nan)
        points.append(ChartPoint(period=period, value=value, low=low, high=high))
    usual = series.usual if series.is_shown(series.before) else np.nan
    return Chart(
        figure=series.figure,
        output=series.output,
        title=series.title,
        baseline=usual,
        points=points,
    )


def _alarms(series: Series, periods: list[str], chance: float) -> list[Alarm]:
    found: dict[Any, Alarm] = {}
    for first, last in _stretches(periods, series.baseline, STRETCHES):
        rows = series.between(first, last)
        if not {first, last} <= {*rows["turn"].unique()}:
            continue
        limits = series.limits(rows, chance)
        if limits.are_crossed and abs(limits.value - series.usual) >= series.smallest:
            way = "Rose" if limits.value > series.usual else "Fell"
            to, before = (
                series.show(value) if series.is_shown(own) else "a hidden value"
                for value, own in ((limits.value, rows), (series.usual, series.before))
            )
            text = f"{way} to {to}, from {before} at baseline."
            _raise(found, way, series.title, series.figure, text, periods[first], periods[last])
    return list(found.values())


def _input_alarms(
    model: Model, examples: Examples, periods: list[str], baseline: int
) -> Iterator[Alarm]:
    """Values that `predict` would refuse stay in, since they are what there is to find."""
    # One row a subject in each period, so that frequent patients weigh alike in any stretch.
    visit = pl.struct("turn", "subject").rank("dense")
    rows = examples.rows.select("turn", site=pl.lit("now"), subject=visit)
    examples = replace(examples, rows=rows, events=without_operands(examples.events))
    examples = examples.one_row_a_subject(len(examples))
    examples = examples.filter(
        pl.col("subject").hash().rank().over("turn") <= MOST_SUBJECTS / max(INPUT_STRETCHES)
    )
    usual = Reference.at_baseline(examples.filter(pl.col("turn") < baseline), model.schema)
    used = {*model.vocabulary.variables, *model.vocabulary.modalities}
    stretches, found = _stretches(periods, baseline, INPUT_STRETCHES), dict[Any, Alarm]()
    for first, last in stretches:
        if len(own := examples.filter(pl.col("turn").is_between(first, last))) < SMALL_SAMPLE:
            continue
        for change in input_changes(usual, own, FALSE_ALARMS * SHARES["inputs"] / len(stretches)):
            name, kind, text = change["variable"], change["kind"], change["text"]
            if name in used or kind == "new":
                if name in used or name in model.vocabulary.share_of:  # the model knows it
                    text = text.removesuffix(IGNORED).removesuffix(REFUSED)
                _raise(
                    found, (name, kind), name_of(name), kind, text, periods[first], periods[last]
                )
    # A stretch that spans a change sees a milder form of it, which is no news.
    plain = {
        alarm["what"]: alarm for alarm in found.values() if alarm["kind"] in ("unit", "absent")
    }
    for alarm in found.values():
        if (other := plain.get(alarm["what"], alarm)) is alarm or alarm["found"] < other["found"]:
            yield alarm


def _raise(
    found: dict[Any, Alarm], key: Any, what: str, kind: str, text: str, first: str, last: str
) -> None:
    alarm = found.setdefault(
        key, Alarm(what=what, kind=kind, since=first, found=last, periods=[], text=text)
    )
    alarm["periods"] += [last] * (last not in alarm["periods"])


def _span(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"


def _verdict(found: Results, labels: dict[str, str]) -> Verdict:
    alarms = found.alarms
    before = [name for name, own in found.periods.items() if own["baseline"]]
    baseline = _span(before[0], before[-1])
    is_judged = any(own["matured"] and not own["baseline"] for own in found.periods.values())
    what = "Nothing has changed" if is_judged else "No input or prediction has changed"
    headline = f"{what} beyond chance since the baseline, {baseline}."
    if alarms:
        changed = quoted(dict.fromkeys(named(alarm["what"], labels) for alarm in alarms), 3)
        headline = f"Since the baseline, {baseline}, there are alarms for {changed}. "
        headline += f"The first was in {alarms[0]['found']}."
    points = [
        f"{named(alarm['what'], labels)}, in {_span(alarm['since'], alarm['found'])}. {alarm['text']}"
        for alarm in alarms[:MOST_SAID]
    ]
    cautions = [
        "This compares the hospital with itself. It does not say whether the model was right at "
        "baseline: `evaluate` does.",
        "The seasons are a real change too. To allow for them, make the baseline a whole year.",
    ]
    return Verdict(headline=headline, points=points, cautions=cautions)


def _unchecked(found: Results, *, has_outcomes: bool) -> list[str]:
    charted = {
        c["output"] for c in found.charts if c["figure"] in ("observed_over_expected", "mae")
    }
    waiting = [name for name, own in found.periods.items() if not own["matured"]]
    if not has_outcomes:
        return ["The study has no `task`, so calibration and discrimination were not checked."]
    if not charted:
        return [
            "The baseline has too few known outcomes, so calibration and discrimination were not checked."
        ]
    unless = ", except at horizons that have passed" * any(charted)
    said = f"Outcomes are still open in {quoted(waiting)}. So they were not checked there{unless}."
    return [said] * bool(waiting)
