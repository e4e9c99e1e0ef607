"""The optimiser, the stopping rule and the regularisation, which all neural methods share."""

from typing import Literal

from pydantic import Field

from crossward.settings import Settings


class TrainingSettings(Settings):
    batch_size: int = Field(512, ge=2, le=65536)
    learning_rate: float | None = Field(None, gt=0)  # by default it falls with the width
    weight_decay: float = Field(0.01, ge=0)
    max_epochs: int = Field(150, ge=1)
    max_steps: int = Field(3000, ge=1)
    ramp_steps: int = Field(150, ge=0)
    check_every: int = Field(25, ge=1)
    patience: int = Field(5, ge=1)
    average: float = Field(0.995, ge=0, lt=1)
    group_lasso: float = Field(0.1, ge=0)
    shrinkage: float = Field(0.25, ge=0)
    jitter: float = Field(0.4, ge=0)
    drop_modalities: float = Field(0.2, ge=0, lt=1)
    balance: float = Field(0.0, ge=0, le=1)  # at 1, batches hold each environment equally often
    environment_intercepts: bool = False
    drop_tokens: float = Field(0.05, ge=0, lt=1)
    drop_codes: float = Field(0.2, ge=0, lt=1)
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    accumulate: int = Field(1, ge=1, le=65536)  # parts of a batch, encoded one at a time
    checkpoint_seconds: float = Field(60, ge=0)
