"""Pretrain by reconstructing hidden events, then fine-tune on the log loss."""

from crossward.methods.contract import Job
from crossward.methods.neural import neural_method
from crossward.networks.batch import TokenSpace
from crossward.objectives.masked import MaskedReconstruction


def task(job: Job, space: TokenSpace) -> MaskedReconstruction:
    return MaskedReconstruction(space, job.settings.network.width, job.settings.pretraining.hide)


METHOD = neural_method(pretraining=task, search={"pretraining.hide": (0.15, 0.25, 0.5)})
