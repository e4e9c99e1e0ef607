import itertools

import numpy as np
import pytest
from scipy.ndimage import correlate1d

from crossward.preprocessing.modalities.kernels import PATTERNS, SCALES, kernel_features

WAVE = np.random.default_rng(0).normal(size=(2, 900)).cumsum(1).astype(np.float32)


def features(wave, kernels=3, span=400):
    return kernel_features(wave, kernels, span).reshape(len(wave), SCALES, kernels, 4)


def test_the_patterns_are_all_of_minirockets_in_a_fixed_order():
    highs = [tuple(np.flatnonzero(pattern == 2)) for pattern in PATTERNS]
    assert sorted(highs) == list(itertools.combinations(range(9), 3))
    assert highs[:3] == [(0, 1, 2), (1, 2, 6), (2, 6, 8)]
    assert not PATTERNS.sum(1).any()


@pytest.mark.parametrize(("channel", "scale", "dilation"), [(0, 0, 1), (1, 7, 50)])
def test_a_share_is_that_of_a_dilated_correlation(channel, scale, dilation):
    weights = np.zeros(8 * dilation + 1)
    weights[::dilation] = PATTERNS[3 * (SCALES * channel + scale) + 1]
    response = correlate1d(WAVE[channel].astype(float), weights)[4 * dilation : -4 * dilation]
    expected = [(response > t * np.abs(response).mean()).mean() for t in (-1.5, -0.3, 0.3, 1.5)]
    assert features(WAVE)[channel, scale, 1] == pytest.approx(expected)


def test_gain_offset_and_missing_ends_change_nothing():
    padded = np.pad(4 * WAVE + 8, ((0, 0), (30, 70)), constant_values=np.nan)
    assert features(padded) == pytest.approx(features(WAVE), abs=0.003)


def test_what_cannot_be_told_is_blank():
    assert np.isnan(features(np.full((1, 900), 0.1, np.float32))).all()
    assert np.isnan(features(np.full((1, 900), np.nan, np.float32))).all()
    short = np.isnan(features(WAVE[:, :100])).all((0, 2, 3))
    assert short.tolist() == [False] * 5 + [True] * 3
    assert not kernel_features(WAVE, 0, 400).size
