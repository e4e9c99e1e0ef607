"""Distributionally robust optimisation: the risk of the environments that do worst."""

from crossward.methods.contract import Job
from crossward.methods.neural import neural_method
from crossward.objectives.group_dro import WorstGroupRisk
from crossward.training.problems import Objective


def objective(job: Job) -> Objective:
    return Objective(WorstGroupRisk(job.environments, job.settings.rivals.group_dro), {})


METHOD = neural_method(objective, search={"rivals.group_dro": (0.001, 0.01, 0.1)})
