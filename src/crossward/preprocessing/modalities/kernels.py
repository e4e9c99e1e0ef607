"""Fixed random kernels: how often a signal matches each of many small patterns, at several scales.

The patterns are MiniRocket's (Dempster, Schmidt and Webb, KDD 2021). Its thresholds are quantiles of
the training set. Ours are multiples of the recording's own mean response, so a device's gain cancels.
"""

import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

TAPS, SCALES = 9, 8
THRESHOLDS = np.array([-1.5, -0.3, 0.3, 1.5], np.float32)
MOST_POSITIONS = 2048  # a longer signal is matched at evenly spaced positions
# Each has three weights of 2 and six of -1. Saved models rely on this order.
PATTERNS = np.array(
    [np.isin(range(TAPS), high) * 3 - 1 for high in itertools.combinations(range(TAPS), 3)],
    np.float32,
)[np.arange(84) * 31 % 84]


def kernel_features(wave: np.ndarray, kernels: int, span: int) -> np.ndarray:
    """The share of time that each response is above each threshold, or NaN where it cannot be told.

    Every channel has that many `kernels` at each scale. The widest covers `span` samples.
    """
    dilations = np.geomspace(1, max(1, span // (TAPS - 1)), SCALES).round().astype(int)
    shares = np.full((len(wave) * SCALES, kernels, len(THRESHOLDS)), np.nan, np.float32)
    for n, (values, dilation) in enumerate(itertools.product(wave, dilations)):
        if len(values) < (width := (TAPS - 1) * dilation + 1):
            continue
        windows = sliding_window_view(values, width)[:, ::dilation]
        windows = windows[:: -(-len(windows) // MOST_POSITIONS)]
        windows = windows[~np.isnan(windows).any(1)]
        # Differences are exactly zero on a flat line, where sums would leave rounding errors.
        if (windows := windows - windows[:, :1]).any():
            response = PATTERNS[(np.arange(kernels) + kernels * n) % len(PATTERNS)] @ windows.T
            size = np.abs(response).mean(1)
            shares[n] = (response[:, None] > (size[:, None] * THRESHOLDS)[..., None]).mean(2)
    return shares.ravel()
