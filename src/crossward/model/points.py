"""An equation rounded to whole points, and what the rounding costs."""

import itertools
from typing import Any

import numpy as np

from crossward.cohort.examples import LABELLED, Examples
from crossward.data.schema import Schema
from crossward.fitting.predictors import Calibrated
from crossward.methods.equation import Equation
from crossward.model.printed import described, sole_equation
from crossward.outcomes.base import Outcome
from crossward.preprocessing.terms import COUNT, Term, by_variable, is_level, rounded
from crossward.settings import MIN_CELL_COUNT

MOST_POINTS = 10  # from one variable
GRID = 200  # the values between a curve's ends at which a band may begin

Steps = tuple[np.ndarray, np.ndarray]  # where each band of a term begins, and its effect there


def fit_points(predictor: Calibrated, examples: Examples, schema: Schema) -> dict[str, Any] | None:
    """`line` gives the equation's own logits from the total, by least squares on the training rows."""
    if not (found := sole_equation(predictor)) or not found[0].terms:
        return None
    (equation, member), sample = found, examples.filter(LABELLED).sample().thinned()
    outcome, terms = equation.features.outcome, equation.terms
    values = equation.layout.values(sample)
    steps = [_steps(equation, number, x) for number, (_, x) in enumerate(values)]
    groups = by_variable(terms)
    # Each variable's effects, and 0 for its being absent.
    effects = [np.concatenate([[0], *(steps[n][1] for n in group)]) for group in groups]
    if not (unit := max(map(np.ptp, effects)) / MOST_POINTS):
        return None
    total, rows = np.zeros(len(sample), int), []
    for group, own in zip(groups, effects, strict=True):
        absent, bands = round(-own.min() / unit), []
        total += absent
        for number in group:
            (starts, effect), (row, x) = steps[number], values[number]
            points = ((effect - own.min()) / unit).round().astype(int)
            total[row] += points[(starts.searchsorted(x, "right") - 1).clip(0)] - absent
            bands += _bands(terms[number], starts, points)
        if any(points != absent for _, points in bands):
            none = (
                "none"
                if terms[group[0]].summary == COUNT and not is_level(terms[group[0]])
                else "absent"
            )
            rows.append(described(terms[group[0]], schema) | {"bands": [*bands, (none, absent)]})
        else:
            total -= absent

    logits = equation.predict(sample).logits
    design = np.column_stack([np.ones(len(total)), total])
    line = np.linalg.lstsq(design, logits, rcond=None)[0]
    judged, both = (
        outcome.sample(sample.rows, total),
        [member.calibrator(z) for z in (logits, design @ line)],
    )
    exact, after = (
        outcome.discrimination(judged._replace(risk=outcome.ranking(z)))[0] for z in both
    )
    ends = (
        np.sort(total)[[MIN_CELL_COUNT - 1, -MIN_CELL_COUNT]]
        if len(total) >= MIN_CELL_COUNT
        else (0, 0)
    )
    return {
        "variables": rows,
        "line": line.tolist(),
        "totals": [int(end) for end in ends],
        "exact": exact,
        "rounded": after,
        "change": np.abs(outcome.risk(both[0]) - outcome.risk(both[1])).mean(),
    }


def by_total(
    points: dict[str, Any], predictor: Calibrated, outcome: Outcome
) -> list[tuple[int, float]]:
    """The main output at each total that training had, with the calibration that the predictor has now."""
    found, (lowest, highest) = sole_equation(predictor), points["totals"]
    assert found
    totals = np.arange(lowest, highest + 1)
    logits = np.column_stack([totals**0, totals]) @ np.array(points["line"])
    return list(
        zip(totals.tolist(), outcome.risk(found[1].calibrator(logits)).tolist(), strict=True)
    )


def _steps(equation: Equation, number: int, x: np.ndarray) -> Steps:
    term, features = equation.terms[number], equation.features
    effects = equation.effects[equation.knots[number]] @ np.atleast_1d(features.outcome.direction)
    if term.summary == COUNT:
        starts = np.arange(
            1, max(term.knots[-1], term.linear * np.quantile(np.append(x, 1), 0.99)) + 1
        )
    elif term.summary.isdigit():
        starts = np.linspace(-3, 3, 61).round(1)
    elif len(scale := features.vocabulary.scale_of[term.code][0]) == 2 >= len(np.unique(x)):
        starts = np.array(scale)
    else:
        starts = np.linspace(scale[0], scale[-1], GRID)
        starts = np.unique(
            rounded(starts, scale) if (x % 1).any() else rounded(starts, scale).round()
        )
    if term.linear:
        return starts, effects[0] + starts * (effects[1] - effects[0])
    return starts, np.interp(starts, term.knots, effects)


def _bands(term: Term, starts: np.ndarray, points: np.ndarray) -> list[tuple[str, int]]:
    if is_level(term):
        return [(term.code.partition("=")[2], int(points[0]))]
    first = np.flatnonzero(np.diff(points, prepend=-1))
    cuts = [f"{start:.12g}" for start in starts[first]]
    if len(starts) == 2 == len(first) and term.summary != COUNT:
        names = cuts
    elif len(first) == 1:
        names = ["any"]
    else:
        lowest = f"1 to under {cuts[1]}" if term.summary == COUNT else f"under {cuts[1]}"
        between = (f"{low} to under {high}" for low, high in itertools.pairwise(cuts[1:]))
        names = [lowest, *between, f"{cuts[-1]} or more"]
    return list(zip(names, points[first].tolist(), strict=True))
