"""Risk extrapolation: the environments' mean risk, plus its variance."""

from crossward.methods.contract import Job
from crossward.methods.neural import neural_method
from crossward.objectives.supervised import SupervisedRisk
from crossward.objectives.vrex import RiskVariance
from crossward.training.problems import Objective


def objective(job: Job) -> Objective:
    return Objective(
        SupervisedRisk(equal=True), {"vrex": (job.settings.rivals.vrex, RiskVariance())}
    )


METHOD = neural_method(objective, search={"rivals.vrex": (0.1, 1.0, 10.0, 100.0)})
