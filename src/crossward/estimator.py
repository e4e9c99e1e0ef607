"""crossward's methods as a scikit-learn classifier, for a table with one row a patient."""

import copy
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from crossward.cohort.examples import INPUT_SCHEMA, STATIC_PREFIX, Examples
from crossward.cohort.splits import split_subjects
from crossward.errors import InputError
from crossward.methods.fitting import fit_method
from crossward.methods.neural import NeuralPredictor
from crossward.methods.settings import MethodSettings
from crossward.study import validated

FEWEST_ROWS = 8


class InvariantClassifier(ClassifierMixin, BaseEstimator):
    """Gives calibrated risks of a binary outcome. NaN means that a value was not measured.

    `method` is any of a study's. `adversary` and `invariant_risk` are the weights lambda and gamma,
    by default a study's. `settings` takes a study file's sections, as in
    `{"training": {"max_steps": 500}}`. 15% of the rows are kept for stopping and calibration.
    """

    # With metadata routing on, pipelines and searches pass these along without being asked to.
    __metadata_request__fit = {"environments": True, "subjects": True}

    def __init__(
        self,
        method: str = "practice_invariant",
        *,
        adversary: float | None = None,
        invariant_risk: float | None = None,
        settings: dict[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.method = method
        self.adversary = adversary
        self.invariant_risk = invariant_risk
        self.settings = settings
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = True
        return tags

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        environments: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
    ) -> Self:
        """`environments` names each row's site or unit. Without it nothing is made invariant.

        `subjects` keeps a patient's rows on one side of the split.
        """
        x, y = validate_data(
            self, X, y, ensure_all_finite="allow-nan", ensure_min_samples=FEWEST_ROWS
        )
        check_classification_targets(y)
        if (kind := type_of_target(y, input_name="y")) != "binary":
            raise ValueError(f"Only binary classification is supported. The target is {kind}.")
        check_consistent_length(x, environments, subjects)
        self.classes_, label = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, so there is nothing to learn.")
        environment = _names(np.zeros(len(x)) if environments is None else environments)
        subject = _names(np.arange(len(x)) if subjects is None else subjects).rank("dense")
        rows = pl.DataFrame({"subject": subject, "label": label, "environment": environment})
        seed = int(check_random_state(self.random_state).randint(2**30))
        part = split_subjects(rows.with_columns(site=pl.lit("")), seed).replace("test", "training")
        rows = rows.with_columns(site="environment", part=part)
        try:
            self.fitted_, _ = fit_method(self.method, _examples(x, rows), self._settings(), seed)
        except InputError as error:
            raise ValueError(str(error)) from None
        for member in self.fitted_.members:
            if isinstance(member.predictor, NeuralPredictor):
                # scikit-learn expects no trace of the batch.
                member.predictor.network.place("cpu").double()
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """The log odds of `classes_[1]`."""
        examples = self._unseen(X)
        return self.fitted_.log_odds(examples)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: ArrayLike) -> np.ndarray:
        likely = self.decision_function(X) > 0
        return self.classes_[likely.astype(int)]

    def embed(self, X: ArrayLike) -> np.ndarray:
        """The embedding h of a neural method."""
        examples = self._unseen(X)
        if (h := self.fitted_.predict(examples)[1]) is None:
            raise ValueError(f"{self.method} has no embedding. Choose a neural method.")
        return h

    def _unseen(self, X: ArrayLike) -> Examples:
        check_is_fitted(self)
        x = validate_data(self, X, ensure_all_finite="allow-nan", reset=False)
        return _examples(x, pl.DataFrame({"subject": np.arange(len(x))}))

    def _settings(self) -> MethodSettings:
        given = copy.deepcopy(self.settings or {})
        weights = {"lambda": self.adversary, "gamma": self.invariant_risk}
        given.setdefault("objective", {}).update(
            {k: v for k, v in weights.items() if v is not None}
        )
        return validated(MethodSettings, given, "settings")


def _names(values: ArrayLike) -> pl.Series:
    return pl.Series(np.asarray(values).astype(str).ravel())


def _examples(x: np.ndarray, rows: pl.DataFrame) -> Examples:
    row, column = np.nonzero(~np.isnan(x))
    codes = pl.Series([f"{STATIC_PREFIX}x{number:07}" for number in range(x.shape[1])])
    inputs = pl.DataFrame(
        {"row": row, "code": codes.gather(column), "value": x[row, column].astype(float)}
    )
    inputs = inputs.with_columns(hours=None, category=None).select(INPUT_SCHEMA.names())
    return Examples(rows, inputs.cast(INPUT_SCHEMA))
