"""Signals: channels matched by name, one rate, and pieces of one length with NaN for what is absent."""

from fractions import Fraction
from typing import Literal, Self

import numpy as np
import polars as pl
from scipy.signal import get_window, resample_poly

from crossward.features.modalities.base import Cache, Form, Modality, cached, each, sample
from crossward.features.modalities.settings import SignalSettings
from crossward.features.modalities.signal_summary import describe_channel
from crossward.networks.settings import BANDS
from crossward.sources.media.recording import Recording
from crossward.sources.media.signals import Channel

WINDOW, HOP = 128, 40
SHORTEST = 2 * WINDOW


class Signal(Modality):
    kind: Literal["signal"] = "signal"
    settings: SignalSettings
    channels: list[str]
    rate: float
    samples: int = 0
    centre: list[float] = []
    scale: list[float] = []

    @classmethod
    def fit(
        cls,
        name: str,
        table: pl.DataFrame,
        channels: list[str],
        settings: SignalSettings,
        cache: Cache,
    ) -> Self:
        rate = settings.rate or table["has_rate"].mode().min()
        signal = cls.model_validate(
            {"name": name, "settings": settings, "channels": channels, "rate": rate}
        )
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
        fitted = {
            "samples": max(samples, SHORTEST if settings.front_end == "spectrogram" else 16),
            "centre": centre.tolist(),
            "scale": np.where(spread > 0, spread, 1.0).tolist(),
        }
        return signal.model_copy(update=fitted | signal.summary_statistics(table, cache))

    @property
    def form(self) -> Form:
        return self.settings.front_end

    @property
    def shape(self) -> tuple[int, int]:
        if self.form == "wave":
            return len(self.channels), self.samples
        return BANDS * len(self.channels), (self.samples - WINDOW) // HOP + 1

    def wave(self, recording: Recording, cache: Cache) -> np.ndarray:
        """Channels x samples, in physical units."""

        def read() -> np.ndarray:
            found = {
                c.name: resampled(c, self.rate)
                for c in recording.signal()
                if c.name in self.channels
            }
            wave = np.full((len(self.channels), max(map(len, found.values()))), np.nan, np.float32)
            for name, values in found.items():
                wave[self.channels.index(name), : len(values)] = values
            return wave

        return cached(cache, (recording.digest, self.channels, self.rate), read)

    def pieces(self, recording: Recording, cache: Cache) -> np.ndarray:
        centre, scale = (np.array(v, np.float32)[:, None] for v in (self.centre, self.scale))
        if self.form == "wave":
            return ((split(self.wave(recording, cache), self.samples) - centre) / scale).clip(
                -30, 30
            )
        key = (recording.digest, self.channels, self.rate, self.samples)
        energies = cached(
            cache, key, lambda: band_energies(split(self.wave(recording, cache), self.samples))
        )
        # Half the log of energy is the log of amplitude. The floor is 60 dB under the usual size.
        levels = 0.5 * np.log(energies / scale[:, :, None] ** 2 + np.float32(1e-6)) + 2
        return levels.reshape(len(levels), *self.shape)

    def describe(self, recording: Recording, cache: Cache) -> np.ndarray:
        def compute() -> np.ndarray:
            return np.concatenate(
                [describe_channel(c, self.rate) for c in self.wave(recording, cache)]
            )

        return cached(cache, (recording.digest, self.channels, self.rate, "summary"), compute)


def resampled(channel: Channel, rate: float) -> np.ndarray:
    """Low-pass filtered against aliasing. A gap stays a gap."""
    ratio = Fraction(rate / channel.rate).limit_denominator(max(1000, round(channel.rate)))
    if ratio == 1:
        return channel.values
    gap, position = np.isnan(channel.values), np.arange(len(channel.values))
    bridged = np.interp(position, position[~gap], channel.values[~gap])
    values = resample_poly(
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
    frames = (frames - frames.mean(3, keepdims=True)) * get_window("hann", WINDOW)
    power = np.abs(np.fft.rfft(frames)) ** 2 / WINDOW**2
    centres = np.geomspace(3, WINDOW / 2, BANDS + 1) - 2
    distance = np.abs(np.arange(power.shape[3])[:, None] - centres[:-1]) / np.maximum(
        np.diff(centres), 1
    )
    return (power @ (1 - distance).clip(0)).swapaxes(2, 3).astype(np.float32)
