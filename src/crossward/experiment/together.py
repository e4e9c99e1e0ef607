"""One fit on all the processes that `torchrun` started. The first prepares the data and saves."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from crossward.cohort.shards import save_examples
from crossward.errors import InputError
from crossward.experiment import workers
from crossward.experiment.steps import Step, Steps
from crossward.methods.fitted import Fitted
from crossward.methods.fitting import fit_method
from crossward.methods.registry import BASELINES, RECOMMENDED
from crossward.progress import OnProgress

PATIENCE = timedelta(days=2)  # the others wait while the first reads the data
PLAN_BYTES = 2**20


def launched() -> tuple[int, int]:
    """This process's rank, and the number of processes."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def require_shareable(method: str, *, tuning: bool, has_out: bool) -> None:
    if method in (*BASELINES, RECOMMENDED) or tuning or not has_out:
        raise InputError(
            "Under torchrun, all processes share one network's fit. Name a neural method in "
            "--method, remove `tuning`, and put --out on a file system that all of them share."
        )


@contextmanager
def joined(device: str) -> Iterator[None]:
    import torch

    from crossward.networks.devices import choose_device

    backend = "gloo"
    if (own := choose_device(device, worthwhile=True)).type == "cuda":
        torch.cuda.set_device(own)
        # NCCL refuses two processes on one GPU.
        if int(os.environ["LOCAL_WORLD_SIZE"]) <= torch.cuda.device_count():
            backend = "cpu:gloo,cuda:nccl"
    torch.distributed.init_process_group(backend, timeout=PATIENCE)
    yield
    torch.distributed.destroy_process_group()


def lead(steps: Steps, step: Step, scratch: Path, progress: OnProgress) -> Fitted:
    save_examples(steps.examples, scratch / "examples")
    _broadcast(workers.describe(steps, scratch / "examples"))
    return _fit(steps, step, progress)


def follow(step: Step) -> Fitted:
    return _fit(workers.open_steps(_broadcast("")), step, lambda share: None)


def _fit(steps: Steps, step: Step, progress: OnProgress) -> Fitted:
    from crossward.networks.processes import sharing

    examples, settings, context = steps.arguments(step)
    context = replace(context, scratch=steps.path(step).with_suffix(f".of{launched()[1]}"))
    with sharing():
        return fit_method(step.method, examples, settings, step.seed, progress, context)[0]


def wait() -> None:
    """Until all processes are here."""
    import torch

    torch.distributed.all_reduce(torch.zeros(1))


def _broadcast(text: str) -> str:
    """As bytes, since the calls that send objects would unpickle them."""
    import torch

    buffer = torch.frombuffer(bytearray(text.encode().ljust(PLAN_BYTES)), dtype=torch.uint8)
    torch.distributed.broadcast(buffer, 0)
    return buffer.numpy().tobytes().decode().rstrip()
