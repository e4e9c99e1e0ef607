"""One recording, as far as it was known at a prediction time."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from crossward.data.media.images import read_image
from crossward.data.media.signals import Channel, Span, read_signal
from crossward.data.parsing.delimited import decoded

LONGEST_NOTE = 1_000_000
SLICES_CHECKED = 64
BLANK = "blank"  # the digest of an image of one shade


@dataclass(frozen=True)
class Recording:
    kind: str
    path: str | None
    text: str | None
    channels: list[str] | None
    rate: float | None
    span: list[float]  # as in Span
    digest: str = ""  # of the content

    def signal(self) -> list[Channel]:
        return read_signal(Path(str(self.path)), Span(*self.span), self.channels, self.rate)

    def image(self, most_slices: int) -> np.ndarray:
        return read_image(Path(str(self.path)), most_slices)

    def note(self) -> str:
        text = self.text
        if text is None:
            with Path(str(self.path)).open("rb") as file:
                raw = file.read(4 * LONGEST_NOTE + 4)
            if (found := decoded(raw)) is None:
                raise ValueError("it is not plain text")
            text = str(found)
        if len(text) > LONGEST_NOTE:
            raise ValueError(f"it is over the limit of {LONGEST_NOTE:,} characters")
        return " ".join(text.split())

    def inspect(self) -> tuple[str | None, list[str], float | None]:
        """Read it all. Gives its digest (None if it is empty), and a signal's channels and rate."""
        channels = sorted(self.signal(), key=lambda c: c.name) if self.kind == "signal" else []
        parts = [f"{c.name} {c.rate}".encode() + c.values.tobytes() for c in channels]
        if self.kind == "image":
            pixels = self.image(SLICES_CHECKED)
            if not np.ptp(np.nan_to_num(pixels), axis=(0, 2, 3)).any():
                return BLANK, [], None
            parts = [str(pixels.shape).encode(), pixels.tobytes()]
        elif self.kind == "text":
            parts = [self.note().encode()]
        digest = hashlib.sha256(b"".join(parts)).hexdigest()[:32] if any(parts) else None
        return digest, [c.name for c in channels], max((c.rate for c in channels), default=None)
