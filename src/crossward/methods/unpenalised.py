"""`logistic` with no ridge: maximum likelihood in the inputs' own units, as a textbook has it."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from scipy import linalg

from crossward.data.schema import name_of
from crossward.errors import InputError
from crossward.methods.contract import Job
from crossward.methods.equation import MOST_COLUMNS, Equation, shape_matrix
from crossward.methods.ratios import Comparison, log_ratios
from crossward.outcomes.glm import Glm
from crossward.preprocessing.terms import (
    COUNT,
    Term,
    Terms,
    by_variable,
    is_level,
    possible_terms,
)
from crossward.settings import MIN_CELL_COUNT

ROUNDS = 4
VANISHED = 1e-7  # a column whose curvature falls to this share has an infinite weight
FINEST, COARSEST = 0.02, 200  # SDs beyond which a ratio per unit would be unreadable
MEASURED = "measured against not"


def fit(job: Job) -> Equation:
    outcome, subject = job.features.outcome, job.training.rows["subject"]
    terms, shapes, described = _design(job)
    if len(described) > MOST_COLUMNS:
        raise InputError(
            f"With logistic.ridge: 0 there are {len(described):,} coefficients, over the limit of "
            f"{MOST_COLUMNS:,}. List fewer inputs, or leave the ridge out."
        )
    matrix = shape_matrix(shapes, terms)
    x = (Terms(terms, job.features).knot_weights(job.training) @ matrix).tocsr()
    kept, before = _independent(Glm(outcome, x, job.training.targets, outcome.plain_basis))
    glm = Glm(outcome, x[:, kept], job.training.targets, outcome.plain_basis)
    for _ in range(ROUNDS):
        glm.solve(0 * glm.weights, *glm.curvatures(), tolerance=1e-8)
    for hessian in glm.curvatures()[1] if len(kept) else ():
        sizes, directions = linalg.eigh(hessian, before, subset_by_index=[0, 0])
        if sizes[0] < VANISHED:
            code = described[
                kept[np.abs(directions[:, 0] * np.sqrt(before.diagonal())).argmax()]
            ].code
            raise InputError(
                f"With logistic.ridge: 0, {name_of(code)!r} separates the outcomes, so its coefficient "
                "is infinite. Merge that level with another, remove the input, or leave the ridge out."
            )
    place = {column: number for number, column in enumerate(kept)}
    comparisons = [
        own._replace(
            change={place[c]: by for c, by in own.change.items()}
            if own.change.keys() <= place.keys()
            else {}
        )
        for own in described
    ]
    is_exact = (
        subject.is_unique().all() and not outcome.has_interval
    )  # an amount's loss is a quasi-likelihood
    job.notes["ratios"] = log_ratios(glm, comparisons, None if is_exact else subject.to_numpy())
    return Equation(job.features, terms, matrix[:, kept] @ glm.weights @ glm.basis, glm.level)


def _design(job: Job) -> tuple[list[Term], list[list[np.ndarray]], list[Comparison]]:
    """The terms, their shapes, and a comparison for each column. A few blanks count as the usual value."""
    possible, numeric = (
        list(possible_terms(job.training, job.features)),
        job.features.vocabulary.scale_of,
    )
    rows, counted = len(job.training.sample()), {t.code for t, _ in possible if t.summary == COUNT}
    words = Counter[str]()
    for term, x in possible:
        words[term.code.partition("=")[0]] += len(x) * is_level(term)
    terms, shapes, described = list[Term](), list[list[np.ndarray]](), list[Comparison]()

    def add(term: Term, columns: dict[str, list[float]], less: int | None = None) -> None:
        for text in columns:
            change = {len(described): 1.0} | ({} if less is None else {less: -1.0})
            described.append(Comparison(term.code, term.summary, text, change))
        terms.append(term)
        shapes.append([np.array(values) for values in columns.values()])

    for group in by_variable([term for term, _ in possible]):
        (term, x), *others = sorted((possible[n] for n in group), key=lambda pair: -len(pair[1]))
        variable, _, usual = term.code.partition("=")
        has_blanks = rows - words[variable] - len(x) * (not is_level(term)) >= MIN_CELL_COUNT
        if is_level(term):
            column, other = len(described), "its mean number" if variable in numeric else "blank"
            add(
                Term(term.code, COUNT, [1.0]),
                {f"{usual} against {other}": [1.0]} if has_blanks else {},
            )
            for level, _ in others:
                text = f"{level.code.partition('=')[2]} against {usual}"
                add(Term(level.code, COUNT, [1.0]), {text: [1.0]}, column if has_blanks else None)
        elif len(x):
            flagged = has_blanks and (term.summary == COUNT or term.code not in counted)
            add(term, dict(_line(term, x, flagged)))
    return terms, shapes, described


def _line(term: Term, x: np.ndarray, flagged: bool) -> Iterator[tuple[str, list[float]]]:
    if term.summary.isdigit():  # a recording's columns are centred already
        yield "per unit", [0.0, 1.0]
        return
    # Where only a few rows differ from the rest, the mean and the coefficient would give them away.
    if len(x) - np.unique(x, return_counts=True)[1].max() >= MIN_CELL_COUNT:
        step = 1.0 if FINEST < x.std() < COARSEST else 10 ** np.floor(np.log10(x.std()))
        yield (
            "per unit" if step == 1 else f"per {step:g} units",
            [-x.mean() / step, (1 - x.mean()) / step],
        )
    if flagged:
        yield MEASURED, [1.0, 1.0]


def _independent(glm: Glm) -> tuple[np.ndarray, np.ndarray]:
    """As many columns as can be had with none a sum of the others, and their Hessian."""
    hessian = glm.curvatures()[1][0]
    if not hessian.size:
        return np.empty(0, int), hessian
    sizes = np.sqrt(hessian.diagonal().clip(1e-12))
    _, order, rank, _ = linalg.lapack.dpstrf(hessian / np.outer(sizes, sizes), tol=1e-9)
    kept = np.sort(order[:rank] - 1)
    return kept, hessian[np.ix_(kept, kept)]
