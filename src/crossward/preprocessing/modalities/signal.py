"""Signals: channels matched by name, one rate, and pieces of one length with NaN for what is absent."""

from fractions import Fraction
from itertools import compress
from typing import Literal, Self

import numpy as np
import polars as pl
import scipy  # which loads its slow parts only when they are used

from crossward.data.media.recording import Recording
from crossward.data.media.signals import Channel
from crossward.nn.settings import BANDS
from crossward.preprocessing.modalities.base import (
    SCRAP,
    Form,
    Modality,
    Store,
    cached,
    each,
    sample,
)
from crossward.preprocessing.modalities.kernels import PATTERNS, SCALES, kernel_features
from crossward.preprocessing.modalities.settings import SignalSettings

WINDOW, HOP = 128, 40
SHORTEST = 2 * WINDOW
LENGTH = BANDS + 8
FLAT_SAMPLES = 32  # and a second, for which no wave stays exactly level
MOVING = (
    0.25  # of a wave's samples differ from the one before, where a reading such as SpO2 is held
)


class Signal(Modality):
    kind: Literal["signal"] = "signal"
    settings: SignalSettings
    channels: list[str]
    rate: float
    samples: int = 0
    centre: list[float] = []
    scale: list[float] = []
    kernels: int = 0  # for each channel and scale
    # For each channel. A flat stretch of a wave is padding or a lead that came off. Format 1 has none.
    is_wave: list[bool] = []

    @classmethod
    def fit(
        cls,
        name: str,
        table: pl.DataFrame,
        channels: list[str],
        settings: SignalSettings,
        cache: Store,
    ) -> Self:
        rate = settings.rate or table["has_rate"].mode().min()
        signal = cls.model_validate(
            {"name": name, "settings": settings, "channels": channels, "rate": rate}
        )
        signal = signal.model_copy(update={"is_wave": _are_waves(table, channels)})
        lengths, means, spreads = [], [], []
        for recording in each(sample(table)):
            wave = np.ma.masked_invalid(signal.wave(recording, cache))
            lengths.append(wave.shape[1])
            means.append(wave.mean(1))
            spreads.append(wave.std(1))
        centre, spread = (
            np.ma.median(np.ma.stack(found), 0).filled(0) for found in (means, spreads)
        )
        samples = min(round(settings.seconds * signal.rate), int(np.median(lengths)))
        kernels = settings.kernels if signal.form == "wave" else 0  # they tell of a wave's shape
        fitted = {
            "samples": max(samples, SHORTEST if settings.front_end == "spectrogram" else 16),
            "centre": centre.tolist(),
            "scale": np.where(spread > 0, spread, 1.0).tolist(),
            "kernels": min(round(kernels / SCALES / len(channels)), len(PATTERNS)),
        }
        signal = signal.model_copy(update=fitted)
        return signal.model_copy(update=signal.summary_statistics(table, cache))

    @property
    def form(self) -> Form:
        return self.settings.front_end

    @property
    def shape(self) -> tuple[int, int]:
        if self.form == "wave":
            return len(self.channels), self.samples
        return BANDS * len(self.channels), (self.samples - WINDOW) // HOP + 1

    def wave(self, recording: Recording, cache: Store) -> np.ndarray:
        """Channels x samples, in physical units."""

        def read() -> np.ndarray:
            waves = set(compress(self.channels, self.is_wave))
            known = (
                without_flats(c) if c.name in waves else c
                for c in recording.signal()
                if c.name in self.channels
            )
            found = {c.name: resampled(c, self.rate) for c in known if not np.isnan(c.values).all()}
            wave = np.full(
                (len(self.channels), max(map(len, found.values()), default=1)), np.nan, np.float32
            )
            for name, values in found.items():
                wave[self.channels.index(name), : len(values)] = values
            filled = np.flatnonzero(~np.isnan(wave).all(0))
            return wave[:, filled[0] : filled[-1] + 1] if self.is_wave and len(filled) else wave

        return cached(cache, self._key(recording), read)

    def _key(self, recording: Recording) -> tuple[object, ...]:
        return recording.digest, self.channels, self.rate, self.is_wave

    def amount(self, recording: Recording, cache: Store) -> float:
        if not self.is_wave:
            return 1.0
        return min(1.0, (~np.isnan(self.wave(recording, cache))).sum(1).max() / self.samples)

    @property
    def kinds_of_summary(self) -> np.ndarray:
        return (np.arange(len(self.summary_mean)) >= LENGTH * len(self.channels)).astype(int)

    def _split(self, recording: Recording, cache: Store) -> np.ndarray:
        pieces = split(self.wave(recording, cache), self.samples)
        filled = (~np.isnan(pieces)).sum(2).max(1)
        return pieces[filled >= SCRAP * filled.max()] if self.is_wave else pieces

    def pieces(self, recording: Recording, cache: Store) -> np.ndarray:
        centre, scale = (np.array(v, np.float32)[:, None] for v in (self.centre, self.scale))
        if self.form == "wave":
            return ((self._split(recording, cache) - centre) / scale).clip(-30, 30)
        key = (*self._key(recording), self.samples)
        energies = cached(cache, key, lambda: band_energies(self._split(recording, cache)))
        # Half the log of energy is the log of amplitude. The floor is 60 dB under the usual size.
        levels = 0.5 * np.log(energies / scale[:, :, None] ** 2 + np.float32(1e-6)) + 2
        return levels.reshape(len(levels), *self.shape)

    def describe(self, recording: Recording, cache: Store) -> np.ndarray:
        def compute() -> np.ndarray:
            wave = self.wave(recording, cache)
            summaries = [describe_channel(channel, self.rate) for channel in wave]
            if self.is_wave:  # a channel that is too short or steady for the rest still has a level
                for own, level in zip(
                    summaries,
                    np.ma.masked_invalid(wave).astype(float).mean(1).filled(np.nan),
                    strict=True,
                ):
                    own[0] = level
            return np.concatenate(
                [*summaries, kernel_features(wave, self.kernels, self.samples // 2)]
            )

        key = (*self._key(recording), "summary", self.kernels, self.samples)
        return cached(cache, key, compute)


def _are_waves(table: pl.DataFrame, channels: list[str]) -> list[bool]:
    moving: dict[str, list[float]] = {name: [] for name in channels}
    for recording in each(sample(table).gather_every(4)):
        for name, _, values in recording.signal():
            if name in moving and len(known := values[~np.isnan(values)]) > 1:
                moving[name].append(np.count_nonzero(np.diff(known)) / (len(known) - 1))
    return [bool(np.median(shares or [1]) >= MOVING) for shares in moving.values()]


def without_flats(channel: Channel) -> Channel:
    run = np.cumsum(np.diff(channel.values, prepend=np.nan) != 0)
    is_flat = np.bincount(run)[run] >= max(channel.rate, FLAT_SAMPLES)
    return channel._replace(values=np.where(is_flat, np.nan, channel.values))


def resampled(channel: Channel, rate: float) -> np.ndarray:
    """Low-pass filtered against aliasing. A gap stays a gap."""
    ratio = Fraction(rate / channel.rate).limit_denominator(max(1000, round(channel.rate)))
    if ratio == 1:
        return channel.values
    gap, position = np.isnan(channel.values), np.arange(len(channel.values))
    bridged = np.interp(position, position[~gap], channel.values[~gap])
    values = scipy.signal.resample_poly(
        bridged - bridged.mean(), ratio.numerator, ratio.denominator, padtype="edge"
    )
    in_gap = np.interp(np.arange(len(values)) / float(ratio), position, gap) > 0
    return np.where(in_gap, np.nan, values + bridged.mean())


def split(wave: np.ndarray, samples: int) -> np.ndarray:
    """Pieces that cover the whole signal, overlapping as little as they can."""
    if wave.shape[1] < samples:
        wave = np.pad(wave, ((0, 0), (0, samples - wave.shape[1])), constant_values=np.nan)
    starts = (
        np.linspace(0, wave.shape[1] - samples, -(-wave.shape[1] // samples)).round().astype(int)
    )
    return np.stack([wave[:, start : start + samples] for start in starts])


def band_energies(pieces: np.ndarray) -> np.ndarray:
    """Pieces x channels x bands x frames, in triangular bands evenly spaced in log frequency."""
    frames = np.lib.stride_tricks.sliding_window_view(pieces, WINDOW, axis=2)[:, :, ::HOP]
    frames = (frames - frames.mean(3, keepdims=True)) * scipy.signal.get_window("hann", WINDOW)
    power = np.abs(np.fft.rfft(frames)) ** 2 / WINDOW**2
    centres = np.geomspace(3, WINDOW / 2, BANDS + 1) - 2
    distance = np.abs(np.arange(power.shape[3])[:, None] - centres[:-1]) / np.maximum(
        np.diff(centres), 1
    )
    return (power @ (1 - distance).clip(0)).swapaxes(2, 3).astype(np.float32)


def describe_channel(values: np.ndarray, rate: float) -> np.ndarray:
    """Level, size, shape, the share of energy in each band, and the rhythm of the envelope."""
    values = values[~np.isnan(values)].astype(np.float64)
    if len(values) < 16 or values.std() < 1e-12:
        return np.full(LENGTH, np.nan)
    x = (values - values.mean()) / values.std()
    power = np.abs(np.fft.rfft(x * scipy.signal.get_window("hann", len(x)))) ** 2
    edges = np.geomspace(0.002, 0.5, BANDS + 1)
    bands = np.histogram(np.fft.rfftfreq(len(x)), edges, weights=power)[0] / power.sum()

    step = max(1, round(rate / 50))
    envelope = np.abs(np.diff(x))[: (len(x) - 1) // step * step].reshape(-1, step).mean(1)
    envelope = envelope - envelope.mean() if len(envelope) else np.zeros(1)
    echo = scipy.signal.correlate(envelope, envelope)[len(envelope) - 1 :] / (
        envelope @ envelope + 1e-12
    )
    # Beats and breaths repeat after a quarter of a second or more.
    shortest = max(1, round(0.25 * rate / step))
    later = echo[shortest:] if len(echo) > shortest else np.zeros(1)
    peaks, _ = scipy.signal.find_peaks(envelope, height=0.4 * envelope.max(), distance=shortest)
    gaps = np.diff(peaks) if len(peaks) > 2 else np.ones(1)
    shape = [
        values.mean(),
        np.log(values.std()),
        scipy.stats.skew(x),
        np.log(scipy.stats.kurtosis(x) + 3),
    ]
    rhythm = [
        later.max(),
        np.log(shortest + later.argmax()),
        np.log(gaps.mean()),
        scipy.stats.variation(gaps),
    ]
    return np.concatenate([shape, np.log(bands + 1e-9), rhythm])
