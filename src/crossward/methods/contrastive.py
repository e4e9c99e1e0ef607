"""Pretrain by matching two views of a stay, then fine-tune on the log loss."""

from crossward.methods.contract import Job
from crossward.methods.neural import neural_method
from crossward.networks.batch import Source, TokenSpace
from crossward.objectives.contrastive import ContrastiveViews


def task(job: Job, space: TokenSpace, source: Source) -> ContrastiveViews:
    return ContrastiveViews(job.settings.network.width, job.settings.pretraining.temperature)


METHOD = neural_method(pretraining=task, search={"pretraining.temperature": (0.1, 0.2, 0.5)})
