"""Invariant risk minimisation: the environments' mean risk, plus the IRMv1 penalty."""

from crossward.methods.contract import Job
from crossward.methods.neural import neural_method
from crossward.objectives.irm import IRMPenalty
from crossward.objectives.supervised import SupervisedRisk
from crossward.training.problems import Objective


def objective(job: Job) -> Objective:
    return Objective(SupervisedRisk(equal=True), {"irm": (job.settings.rivals.irm, IRMPenalty())})


METHOD = neural_method(objective, search={"rivals.irm": (0.1, 1.0, 10.0, 100.0)})
