"""What embeddings give away: a probe that names the environment, and a map of densities."""

import warnings

import numpy as np
from scipy.ndimage import gaussian_filter

from crossward.metrics.estimates import one_row_each
from crossward.settings import MIN_CELL_COUNT

FOLDS = 3
FEWEST_SUBJECTS = 15
MOST_ROWS = 6000
CELLS = 24
EXTENT = 3.0
SMOOTHING = 1.3
FEWEST_MAPPED = 30


def probe(h: np.ndarray, environment: np.ndarray, subject: np.ndarray) -> dict[str, float] | None:
    """Cross-validated balanced accuracy, or None unless two environments have enough subjects.

    One row is drawn for each subject, so a probe cannot score by recognising a patient.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import balanced_accuracy_score
    from sklearn.neural_network import MLPClassifier
    from sklearn.preprocessing import StandardScaler
    from sklearn.utils.class_weight import compute_sample_weight

    rows = one_row_each(subject, MOST_ROWS)
    names, counts = np.unique(environment[rows], return_counts=True)
    names = names[counts >= FEWEST_SUBJECTS]
    if len(names) < 2:
        return None
    rows = rows[np.isin(environment[rows], names)]
    rows = rows[np.argsort(environment[rows], kind="stable")]
    x, target = StandardScaler().fit_transform(h[rows].astype(np.float32)), environment[rows]
    fold = np.arange(len(rows)) % FOLDS
    classifiers = {
        "linear": LogisticRegression(max_iter=500),
        "nonlinear": MLPClassifier(
            (64,), alpha=0.1, learning_rate_init=5e-3, max_iter=40, random_state=0
        ),
    }
    result = {"chance": 1 / len(names), "rows": len(rows)}
    for name, classifier in classifiers.items():
        guess = np.empty_like(target)
        for left_out in (fold == number for number in range(FOLDS)):
            weight = compute_sample_weight("balanced", target[~left_out])
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                classifier.fit(x[~left_out], target[~left_out], sample_weight=weight)
            guess[left_out] = classifier.predict(x[left_out])
        result[name] = float(balanced_accuracy_score(target, guess))
    return result


def principal_plane(h: np.ndarray) -> np.ndarray:
    """The first two principal components, each with unit variance."""
    left, _, _ = np.linalg.svd(h.astype(np.float64) - h.mean(0), full_matrices=False)
    return left[:, :2] * np.sqrt(len(h))


def density(points: np.ndarray, subject: np.ndarray) -> list[list[float]] | None:
    """Shares on a grid, one row a subject. Thinly peopled places are blank, as is a small group."""
    points = points[np.unique(subject, return_index=True)[1]]
    if len(points) < FEWEST_MAPPED:
        return None
    counts, _, _ = np.histogram2d(points[:, 0], points[:, 1], CELLS, [[-EXTENT, EXTENT]] * 2)
    width = max(SMOOTHING, 20 / len(points) ** 0.5)  # a small group needs more
    smooth = gaussian_filter(counts, width, mode="constant")
    nearby = smooth * 2 * np.pi * width**2
    # Two figures only, so that the smoothing cannot be undone to recover the counts.
    shares = np.where(nearby >= MIN_CELL_COUNT, smooth / smooth.max(initial=1e-9), 0).round(2)
    # With most of the group blanked, what is left would misstate where it lies.
    return shares.T.tolist() if smooth[nearby >= MIN_CELL_COUNT].sum() > len(points) / 2 else None
