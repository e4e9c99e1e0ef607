"""A map of embeddings as smooth densities, in which no patient is a point."""

import numpy as np
from scipy.ndimage import gaussian_filter

from crossward.settings import FEW

CELLS = 24
REACH = 3.0
SMOOTHING = 1.3
FEWEST_SUBJECTS = 30


def principal_plane(h: np.ndarray) -> np.ndarray:
    """The first two principal components, each with unit variance."""
    left, _, _ = np.linalg.svd(h.astype(np.float64) - h.mean(0), full_matrices=False)
    return left[:, :2] * np.sqrt(len(h))


def density(points: np.ndarray, subject: np.ndarray) -> list[list[float]] | None:
    """Shares on a grid, one row a subject. Thinly peopled places are blank, as is a small group."""
    points = points[np.unique(subject, return_index=True)[1]]
    if len(points) < FEWEST_SUBJECTS:
        return None
    counts, _, _ = np.histogram2d(points[:, 0], points[:, 1], CELLS, [[-REACH, REACH]] * 2)
    width = max(SMOOTHING, 20 / len(points) ** 0.5)  # a small group needs more
    smooth = gaussian_filter(counts, width, mode="constant")
    nearby = smooth * 2 * np.pi * width**2
    # Two figures only, so that the smoothing cannot be undone to recover the counts.
    shares = np.where(nearby >= FEW, smooth / smooth.max(initial=1e-9), 0).round(2)
    # With most of the group blanked, what is left would misstate where it lies.
    return shares.T.tolist() if smooth[nearby >= FEW].sum() > len(points) / 2 else None
