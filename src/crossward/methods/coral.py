"""Correlation alignment: the log loss, plus the distance between covariances of h."""

from crossward.methods.contract import Job
from crossward.methods.neural import neural_method
from crossward.objectives.coral import CoralPenalty
from crossward.objectives.supervised import SupervisedRisk
from crossward.training.problems import Objective


def objective(job: Job) -> Objective:
    return Objective(SupervisedRisk(), {"coral": (job.settings.rivals.coral, CoralPenalty())})


METHOD = neural_method(objective, search={"rivals.coral": (0.1, 1.0, 10.0, 100.0)})
