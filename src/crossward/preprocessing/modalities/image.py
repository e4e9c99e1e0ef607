"""Images: slices of one size, scaled from 0 to 1."""

from typing import Literal, Self

import numpy as np
import polars as pl

from crossward.data.media.recording import Recording
from crossward.extensions import optional
from crossward.preprocessing.modalities import backbones
from crossward.preprocessing.modalities.base import Form, Modality, Store, cached
from crossward.preprocessing.modalities.settings import ImageSettings

LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Image(Modality):
    kind: Literal["image"] = "image"
    settings: ImageSettings

    @classmethod
    def fit(cls, name: str, table: pl.DataFrame, settings: ImageSettings, cache: Store) -> Self:
        image = cls(name=name, settings=settings)
        return image.model_copy(update=image.summary_statistics(table, cache))

    @property
    def form(self) -> Form:
        return "vectors" if self.settings.pretrained and not self.settings.fine_tune else "image"

    @property
    def shape(self) -> tuple[int, int, int]:
        size = self.settings.size or (224 if self.settings.pretrained else 96)
        return 3 if self.settings.colour else 1, size, size

    def slices(self, recording: Recording, cache: Store) -> np.ndarray:
        return cached(cache, self._key(recording), lambda: self._read(recording)).astype(np.float32)

    def pieces(self, recording: Recording, cache: Store) -> np.ndarray:
        if self.form == "image":
            return self.slices(recording, cache)
        return self.standardised(self._embedded(recording, cache))

    def describe(self, recording: Recording, cache: Store) -> np.ndarray:
        if self.settings.pretrained:
            return self._embedded(recording, cache).mean(0)
        key = (*self._key(recording), "summary")
        return cached(
            cache, key, lambda: np.mean([_describe(s) for s in self.slices(recording, cache)], 0)
        )

    def _key(self, recording: Recording) -> tuple[object, ...]:
        return recording.digest, self.shape, self.settings.slices, self.settings.window

    def _embedded(self, recording: Recording, cache: Store) -> np.ndarray:
        place = str(self.settings.pretrained)
        key = (*self._key(recording), place)
        return cached(
            cache, key, lambda: backbones.embed("image", place, self.slices(recording, None))
        )

    def _read(self, recording: Recording) -> np.ndarray:
        pixels = np.nan_to_num(recording.image(self.settings.slices), posinf=0, neginf=0)
        colours, size, _ = self.shape
        if pixels.shape[1] > colours:
            pixels = np.einsum("scij,c->sij", pixels, LUMA)[:, None]
        low, high = self.settings.window or np.quantile(pixels, [0.001, 0.999])
        pixels = ((pixels - low) / max(high - low, 1e-12)).clip(0, 1).astype(np.float32)
        pillow = optional("PIL.Image", "images")
        # Stretched to a square: padding would show the shape of the site's detector.
        resized = [
            [
                np.asarray(pillow.fromarray(plane).resize((size, size), pillow.BILINEAR))
                for plane in planes
            ]
            for planes in pixels
        ]
        return np.broadcast_to(resized, (len(resized), *self.shape)).astype(np.float16)


def _describe(planes: np.ndarray) -> np.ndarray:
    """A thumbnail, the spread of brightness and colour, and the edges' strength by direction."""

    def cells(plane: np.ndarray, across: int) -> np.ndarray:
        side = len(plane) // across
        return (
            plane[: side * across, : side * across].reshape(across, side, across, side).mean((1, 3))
        )

    grey = planes.mean(0)
    down, right = np.gradient(grey)
    edges = [cells(np.abs(e), 4) for e in (down, right, down + right, down - right)]
    levels = np.quantile(planes, np.linspace(0.05, 0.95, 10), axis=(1, 2))
    return np.concatenate([cells(grey, 8), levels, *edges], axis=None)
