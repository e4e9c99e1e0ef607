"""The network's shape."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from crossward.settings import Settings

BANDS = 16  # in each channel's spectrogram
SIZES: dict[str, dict[str, Any]] = {
    "small": {"encoder": "per_code", "tokens": "window", "width": 64, "layers": 1, "heads": 4},
    "medium": {"encoder": "transformer", "tokens": "window", "width": 64, "layers": 2, "heads": 4},
    "large": {"encoder": "transformer", "tokens": "window", "width": 256, "layers": 4, "heads": 8},
    "paper": {"encoder": "transformer", "tokens": "event", "width": 512, "layers": 12, "heads": 8},
}


class NetworkSettings(Settings):
    """`size` fills in encoder, tokens, width, layers and heads, unless they are given."""

    size: Literal["small", "medium", "large", "paper"] = "small"
    encoder: Literal["per_code", "transformer"] = "per_code"
    tokens: Literal["window", "event"] = "window"
    width: int = Field(64, ge=4, le=4096)
    layers: int = Field(1, ge=1, le=64)
    heads: int = Field(4, ge=1, le=64)
    embedding: int = Field(8, ge=4, le=1024)
    windows: int = Field(1, ge=1, le=96)
    max_tokens: int = Field(4096, ge=16, le=65536)
    dropout: float = Field(0.1, ge=0, lt=1)
    recompute: bool | None = None  # activation checkpointing; by default when memory is short

    @model_validator(mode="before")
    @classmethod
    def _apply_size(cls, given: Any) -> Any:
        if isinstance(given, dict):
            in_sequence = given.get("tokens") == "event" or str(given.get("windows", 1)) != "1"
            implied = {"encoder": "transformer"} if in_sequence else {}
            return SIZES.get(str(given.get("size", "small")), {}) | implied | given
        return given

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.encoder == "per_code" and (self.tokens == "event" or self.windows > 1):
            raise ValueError(
                "per_code takes one token a code. Use the transformer for events or windows"
            )
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads {self.heads}")
        return self
