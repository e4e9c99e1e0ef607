"""How signals, images and notes are prepared and encoded."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from crossward.nn.settings import encoder_name
from crossward.settings import Settings


class SignalSettings(Settings):
    encoder: Annotated[str, encoder_name("signal")] = "dilated"
    front_end: Literal["wave", "spectrogram"] = "wave"
    rate: float | None = Field(None, gt=0, le=192_000)  # by default the commonest in training
    seconds: float = Field(10.0, gt=0, le=3600)  # a longer signal is split into pieces
    standardise: bool = False  # each piece's channels or bands, over time
    kernels: int = Field(400, ge=0, le=10_000)  # fixed random ones, among the summaries


class Backbone(Settings):
    """`pretrained` is a hub name or a folder. Only a hub name downloads anything."""

    pretrained: str | None = None
    fine_tune: bool = False

    @model_validator(mode="after")
    def _something_to_tune(self) -> Self:
        if self.fine_tune and not self.pretrained:
            raise ValueError("fine_tune needs a model in `pretrained`")
        return self


class ImageSettings(Backbone):
    encoder: Annotated[str, encoder_name("image")] = "convolution"
    size: int | None = Field(None, ge=32, le=1024)  # 96, or 224 for a pretrained backbone
    colour: bool = False
    slices: int = Field(8, ge=1, le=64)
    window: tuple[float, float] | None = None  # by default each image's own range

    @model_validator(mode="after")
    def _window_rises(self) -> Self:
        if self.window and self.window[0] >= self.window[1]:
            raise ValueError("window is [lowest, highest], in the image's own units")
        return self


class NoteSettings(Backbone):
    words: int = Field(128, ge=8, le=510)  # a longer note is split into pieces


class ModalitySettings(Settings):
    signals: SignalSettings = SignalSettings()
    images: ImageSettings = ImageSettings()
    notes: NoteSettings = NoteSettings()
