"""Pretrain by reconstructing hidden events, then fine-tune on the log loss."""

import torch

from crossward.methods.contract import Job
from crossward.methods.neural import neural_method
from crossward.networks.batch import Source, TokenSpace
from crossward.objectives.hiding import hide_parts
from crossward.objectives.masked import MaskedReconstruction


def task(job: Job, space: TokenSpace, source: Source) -> MaskedReconstruction:
    hide = job.settings.pretraining.hide
    # One recording of each modality shows how large its decoder must be.
    rows = [table["row"][0] for _, table in job.features.recordings(job.unlabelled)]
    examples = source.take(torch.tensor(rows, dtype=torch.long)).pieces
    targets = {
        number: hide_parts(pieces, hide).target.shape[1] for number, pieces in examples.items()
    }
    return MaskedReconstruction(space, job.settings.network.width, hide, targets)


METHOD = neural_method(pretraining=task, search={"pretraining.hide": (0.15, 0.25, 0.5)})
