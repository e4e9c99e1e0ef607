"""What acting on a risk would do. A risk at or above the threshold raises an alert."""

import numpy as np

from crossward.metrics.estimates import Estimate, Subjects


def net_benefit(label: np.ndarray, alert: np.ndarray, threshold: float) -> np.ndarray:
    """Each row's part: a true alert counts 1, and a false one costs the threshold's odds."""
    return alert * (label - (1 - label) * threshold / (1 - threshold))


def at_threshold(
    label: np.ndarray, risk: np.ndarray, subjects: Subjects, threshold: float
) -> dict[str, Estimate]:
    alert, ill = risk >= threshold, label == 1
    alerts = subjects.share(alert, np.ones_like(alert))
    return {
        "sensitivity": subjects.share(alert, ill),
        "specificity": subjects.share(~alert, ~ill),
        "ppv": subjects.share(ill, alert),
        "npv": subjects.share(~ill, ~alert),
        "alerts_per_100": {key: 100 * value for key, value in alerts.items()},
        "net_benefit": subjects.mean(net_benefit(label, alert, threshold)),
    }
