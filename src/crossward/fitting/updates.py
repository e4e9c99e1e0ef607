"""The ways to update a model with a site's own outcomes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from crossward.cohort.examples import Examples
from crossward.fitting.predictors import Calibrated
from crossward.methods import additive
from crossward.methods.boosted_trees import boosted_on
from crossward.methods.contract import Job
from crossward.methods.settings import MethodSettings, TreeSettings
from crossward.metrics.recalibration import Calibrator
from crossward.preprocessing.features import Features

FEWEST_TREES, MOST_TREES = 100, 300


class Local(NamedTuple):
    """What an update may see. `logits` are the old model's for these examples."""

    model: Calibrated
    features: Features  # fitted to the site
    examples: Examples
    logits: np.ndarray

    def level(self, logits: np.ndarray) -> np.ndarray:
        return self.features.outcome.level(logits, self.examples.targets)

    def trees(self, offset: np.ndarray) -> Calibrated:
        count = int(np.clip(self.examples.effective_size, FEWEST_TREES, MOST_TREES))
        trees = boosted_on(self.examples, self.features, offset, TreeSettings(), count)
        return Calibrated(trees, "boosted_trees", vocabulary=self.features.vocabulary)


class Update(NamedTuple):
    """Its logits are added to the old model's, or else take their place."""

    fit: Callable[[Local], Calibrated]
    is_added: bool


def boost(local: Local) -> Calibrated:
    return local.trees(local.logits + local.level(local.logits))


def fine_tune(local: Local) -> Calibrated:
    member = network_of(local.model)
    assert member
    level = Calibrator(local.level(member.predict(local.examples).logits).tolist())
    network: Any = member.predictor
    return replace(
        member, predictor=network.fine_tuned(local.examples.sample(), member.calibrator.then(level))
    )


def local_model(local: Local) -> Calibrated:
    """On a table the additive model is as good as trees, and it needs fewer rows."""
    examples, features = local.examples, local.features
    if features.vocabulary.has_events or features.modalities:
        start = features.outcome.start(examples.targets)
        trees = local.trees(np.broadcast_to(start, local.logits.shape))
        return trees.recalibrated(Calibrator(start.tolist()))
    one = np.zeros(len(examples), int)
    job = Job(examples, examples, examples, features, one, one, MethodSettings(), None, 0)
    return Calibrated(additive.fit(job), "additive", vocabulary=features.vocabulary)


def network_of(model: Calibrated) -> Calibrated | None:
    """Its weightiest, or else the one that it keeps for its embedding."""
    networks = [(w, one) for w, one in model.members if hasattr(one.predictor, "fine_tuned")]
    return max(networks, key=lambda member: member[0])[1] if networks else None


UPDATES = {
    "boost": Update(boost, is_added=True),
    "fine_tune": Update(fine_tune, is_added=False),
    "local": Update(local_model, is_added=False),
}
