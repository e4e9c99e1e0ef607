"""What a user chooses about an evaluation."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from crossward.settings import Settings, as_list

Threshold = Annotated[float, Field(gt=0, lt=1)]


class EvaluationSettings(Settings):
    """With no `thresholds`, they are round numbers near once, twice and four times the rate."""

    thresholds: Annotated[tuple[Threshold, ...], BeforeValidator(as_list)] = Field(
        (), max_length=12
    )
