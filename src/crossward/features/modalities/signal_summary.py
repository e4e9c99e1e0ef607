"""What a signal's channel looks like, in a few numbers that suit any kind of signal."""

import numpy as np
from scipy import signal, stats

BANDS = 16
LENGTH = BANDS + 8


def describe_channel(values: np.ndarray, rate: float) -> np.ndarray:
    """Level, size, shape, the share of energy in each band, and the rhythm of the envelope."""
    values = values[~np.isnan(values)].astype(np.float64)
    if len(values) < 16 or values.std() < 1e-12:
        return np.full(LENGTH, np.nan)
    x = (values - values.mean()) / values.std()
    power = np.abs(np.fft.rfft(x * signal.get_window("hann", len(x)))) ** 2
    edges = np.geomspace(0.002, 0.5, BANDS + 1)
    bands = np.histogram(np.fft.rfftfreq(len(x)), edges, weights=power)[0] / power.sum()

    step = max(1, round(rate / 50))
    envelope = np.abs(np.diff(x))[: (len(x) - 1) // step * step].reshape(-1, step).mean(1)
    envelope = envelope - envelope.mean() if len(envelope) else np.zeros(1)
    echo = signal.correlate(envelope, envelope)[len(envelope) - 1 :] / (envelope @ envelope + 1e-12)
    # Beats and breaths repeat after a quarter of a second or more.
    shortest = max(1, round(0.25 * rate / step))
    later = echo[shortest:] if len(echo) > shortest else np.zeros(1)
    peaks, _ = signal.find_peaks(envelope, height=0.4 * envelope.max(), distance=shortest)
    gaps = np.diff(peaks) if len(peaks) > 2 else np.ones(1)
    shape = [values.mean(), np.log(values.std()), stats.skew(x), np.log(stats.kurtosis(x) + 3)]
    rhythm = [
        later.max(),
        np.log(shortest + later.argmax()),
        np.log(gaps.mean()),
        stats.variation(gaps),
    ]
    return np.concatenate([shape, np.log(bands + 1e-9), rhythm])
