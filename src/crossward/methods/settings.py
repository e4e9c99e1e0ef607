"""Every setting that a method may read, and the ranges that tuning draws from."""

from typing import Any, Self

from pydantic import Field

from crossward.cohort.splits import SLICES
from crossward.features.modalities.settings import ModalitySettings
from crossward.networks.settings import NetworkSettings
from crossward.objectives.settings import ObjectiveSettings, PretrainingSettings, RivalSettings
from crossward.settings import Settings
from crossward.training.settings import TrainingSettings

# "section.key" to the values that tuning may try.
SearchSpace = dict[str, tuple[Any, ...]]


class TreeSettings(Settings):
    learning_rate: float = Field(0.04, gt=0, le=1)
    leaves: int = Field(31, ge=2, le=4096)
    rows_a_leaf: int = Field(20, ge=1)
    outcomes_a_leaf: float = Field(8, ge=0)
    ridge: float = Field(30, ge=0)
    column_share: float = Field(0.4, gt=0, le=1)
    row_share: float = Field(0.8, gt=0, le=1)
    max_trees: int = Field(3000, ge=1)
    patience: int = Field(100, ge=1)
    random_splits: bool = True  # each split tries one threshold a column, which smooths the fit


class LogisticSettings(Settings):
    """`ridge` is the penalty on the mean log loss. Left out, the validation rows choose it."""

    ridge: float | None = Field(None, gt=0)


class EnsembleSettings(Settings):
    members: int | None = Field(None, ge=1, le=1 + SLICES)  # by default 3 where a fit is quick


class RecommendedSettings(Settings):
    folds: int = Field(3, ge=2, le=20)  # the most inner folds, however many sites there are


class MethodSettings(ModalitySettings):
    network: NetworkSettings = NetworkSettings()
    training: TrainingSettings = TrainingSettings()
    objective: ObjectiveSettings = ObjectiveSettings()
    pretraining: PretrainingSettings = PretrainingSettings()
    rivals: RivalSettings = RivalSettings()
    trees: TreeSettings = TreeSettings()
    logistic: LogisticSettings = LogisticSettings()
    ensemble: EnsembleSettings = EnsembleSettings()
    recommended: RecommendedSettings = RecommendedSettings()

    def single(self) -> Self:
        """With no ensemble, for a fit that is only compared with others or must be quick."""
        return self.changed({"ensemble.members": 1})

    def changed(self, changes: dict[str, Any]) -> Self:
        """A copy with other values for some "section.key" names."""
        sections: dict[str, Any] = {}
        for name, value in changes.items():
            section, key = name.split(".")
            current = sections.get(section, getattr(self, section))
            sections[section] = type(current).model_validate(
                current.model_dump(exclude_unset=True) | {key: value}
            )
        return self.model_copy(update=sections)
