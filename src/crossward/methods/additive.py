"""A regression with a penalised curve for each number, and a random intercept for each site.

A curve is a line in the number's normal score, plus bends. Lines, bends, categories and sites each have
their own ridge, chosen by marginal likelihood. The sites' intercepts are left out of the equation.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from crossward.data.schema import Scale
from crossward.methods.contract import Job, Method
from crossward.methods.equation import MOST_COLUMNS, Equation, knot_slices, shape_matrix
from crossward.outcomes.glm import Glm
from crossward.outcomes.kinds import KINDS
from crossward.preprocessing.matrices import beside, by_rows, piled, spans, spreads, stored_range
from crossward.preprocessing.tables import column_kinds
from crossward.preprocessing.terms import (
    COUNT,
    Term,
    Terms,
    by_variable,
    is_level,
    possible_terms,
    rounded,
)
from crossward.settings import MIN_CELL_COUNT

# In normal scores. A bend is zero on the median's side, which keeps the design sparse.
KNOTS, BENDS = np.linspace(-3, 3, 9), (-1.5, -0.75, 0, 0.75, 1.5)
COUNTS = 2.0 ** np.arange(7)
MANY_LEVELS = 10  # with more, a category has a ridge of its own
DECIMALS = 4  # so that the printed effects are the model's own

Shape = tuple[str, np.ndarray]  # a group of columns that share a ridge, and the values at the knots


def fit(job: Job) -> Equation:
    outcome, rows = job.features.outcome, job.training.rows
    terms, shapes = _terms(job)
    weights = Terms(terms, job.features).knot_weights(job.training)
    matrix = shape_matrix([[values for _, values in own] for own in shapes], terms)
    x, groups = (
        by_rows(lambda own: own @ matrix, weights, spill := job.training.spill),
        np.array([group for own in shapes for group, _ in own], str),
    )
    kept = _commonest(x, int(MOST_COLUMNS / len(outcome.basis) ** (1 / 3)))
    site = (rows["site"].rank("dense") - 1).to_numpy()
    sites = sparse.csr_matrix((np.ones(len(site)), (np.arange(len(site)), site)))
    # A subject's rows repeat much of their evidence, so they must not each count in full.
    weight = outcome.effective_size(rows) / min(outcome.rows_by_stratum(rows))
    design = piled((beside([x[own][:, kept], sites[own]]) for own in spans(x)), spill)
    glm = Glm(outcome, design, job.training.targets, outcome.basis, weight)
    glm.fit_ridges(np.unique([*groups[kept], *["site"] * sites.shape[1]], return_inverse=True)[1])

    effects, level = matrix[:, kept] @ glm.weights[: len(kept)] @ glm.basis, glm.level
    knots, shares = knot_slices(terms), weights.T @ np.ones(rows.height) / rows.height
    for group in by_variable(terms):
        own = np.r_[tuple(knots[number] for number in group)]
        # Where training had almost no blank, a blank counts as the average.
        if (1 - shares[own].sum()) * rows.height < MIN_CELL_COUNT - 0.5:
            mean = shares[own] @ effects[own]
            effects[own], level = effects[own] - mean, level + mean
    effects = effects.round(DECIMALS)
    used = [number for number, own in enumerate(knots) if effects[own].any()]
    effects = np.vstack([effects[:0], *(effects[knots[number]] for number in used)])
    return Equation(
        job.features, [terms[number] for number in used], effects, level.round(DECIMALS)
    )


def _terms(job: Job) -> tuple[list[Term], list[list[Shape]]]:
    possible, scales = (
        list(possible_terms(job.training, job.features)),
        job.features.vocabulary.scale_of,
    )
    levels = Counter(term.code.partition("=")[0] for term, _ in possible if is_level(term))
    counted = {term.code for term, _ in possible if term.summary == COUNT}
    kinds = {modality.name: column_kinds(modality) for modality in job.features.modalities}
    terms, shapes = [], []
    for term, x in possible:
        variable = term.code.partition("=")[0]
        if term.summary.isdigit():
            kind = kinds[term.code][int(term.summary) - 1]
            own = [(f"recording {term.code} {kind}", np.array(term.knots))]
        elif is_level(term):
            term = Term(term.code, COUNT, [1.0])
            own = [(variable if levels[variable] > MANY_LEVELS else "category", np.ones(1))]
        elif term.summary == COUNT:
            knots = np.unique(COUNTS.clip(max=np.sort(x)[-MIN_CELL_COUNT:].min(initial=COUNTS[-1])))
            term = Term(term.code, COUNT, knots.tolist())
            own = [
                ("measured" if term.code in scales else "event", knots**0),
                ("count", np.log(knots)),
            ]
        else:
            knots, scores = _knots(scales[term.code])
            term = Term(term.code, term.summary, knots.tolist())
            own = list(_curve(scores, term.summary if term.code in counted else "once"))
        terms.append(term)
        shapes.append(own)
    return terms, shapes


def _knots(scale: Scale) -> tuple[np.ndarray, np.ndarray]:
    """Round numbers in the input's own unit, and their normal scores."""
    quantiles, scores = scale
    knots = np.array(quantiles)
    if len(knots) > len(KNOTS):
        knots = np.interp(KNOTS, scores, quantiles)
    knots = np.unique(rounded(knots, quantiles))
    return knots, np.interp(knots, quantiles, scores)


def _curve(scores: np.ndarray, summary: str) -> Iterator[Shape]:
    if summary == "once":  # otherwise its count says whether it was measured
        yield "measured", np.ones(len(scores))
    if len(scores) == 2 and summary == "once":
        yield "category", np.array([0.0, 1.0]) - (scores.sum() < 0)  # 0 at the commoner value
        return
    yield f"line {summary}", scores
    for bend in BENDS:
        if scores[0] < bend < scores[-1]:
            yield f"bend {summary == 'once'}", ((scores - bend) * np.sign(bend or 1)).clip(0)


def _commonest(x: sparse.csr_matrix, most: int) -> np.ndarray:
    """The columns that vary, and of those the ones that most rows have."""
    sizes = stored_range(x)[2] * (spreads(x) > 1e-9)
    return np.sort(np.argsort(-sizes, kind="stable")[: min(most, np.count_nonzero(sizes))])


METHOD = Method(
    "Additive model",
    fit,
    Equation.load,
    random=False,
    kinds=tuple(KINDS),
    fits_once=lambda options: True,
)
