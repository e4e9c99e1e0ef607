"""How well a new classifier can name the environment from frozen embeddings."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

FOLDS = 3
FEWEST_SUBJECTS = 15
MOST_ROWS = 6000


def probe(h: np.ndarray, environment: np.ndarray, subject: np.ndarray) -> dict[str, float] | None:
    """Cross-validated balanced accuracy, or None unless two environments have enough subjects.

    One row is drawn for each subject, so a probe cannot score by recognising a patient.
    """
    shuffled = np.random.default_rng(0).permutation(len(h))
    rows = shuffled[np.sort(np.unique(subject[shuffled], return_index=True)[1])][:MOST_ROWS]
    names, counts = np.unique(environment[rows], return_counts=True)
    names = names[counts >= FEWEST_SUBJECTS]
    if len(names) < 2:
        return None
    rows = rows[np.isin(environment[rows], names)]
    rows = rows[np.argsort(environment[rows], kind="stable")]
    x, target = StandardScaler().fit_transform(h[rows].astype(np.float64)), environment[rows]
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
