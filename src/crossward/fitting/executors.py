"""Taking a study's steps, here and on workers. Those are sent paths and settings, and never data."""

import json
import logging
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, as_completed
from functools import lru_cache
from importlib.metadata import version
from logging.handlers import BufferingHandler
from pathlib import Path

from crossward.cohort.shards import open_examples, save_examples
from crossward.errors import InputError
from crossward.extensions import optional
from crossward.fitting.cache import Cache
from crossward.fitting.settings import ExperimentSettings
from crossward.fitting.steps import Experiment, Step
from crossward.fitting.workers import Resources, Workers
from crossward.machine import Threads, using_threads
from crossward.methods.registry import RECOMMENDED
from crossward.progress import Progress

log = logging.getLogger(__name__)

CONNECT_SECONDS = 30
# PyTorch has one random state and one thread count in a process, which two fits must not share.
_ONE_FIT_AT_A_TIME = threading.Lock()


def take_all(experiment: Experiment, resources: Resources, workers: Workers, scratch: Path) -> None:
    """Every step of the study, less those that are already finished."""
    assert experiment.cache
    steps = experiment.all_steps()
    here = [step for step in steps if step.method in experiment.estimators]
    pending = [s for s in steps if s in here or experiment.cache.read(experiment.key(s)) is None]
    if len(pending) < len(steps):
        log.info(f"Resuming: {len(steps) - len(pending)} of {len(steps)} fits are finished.")
    progress = Progress(sum(map(experiment.cost, pending)))
    agenda = Agenda({step: experiment.cost(step) for step in pending if step not in here})

    def take_here(steps: Iterable[Step]) -> None:
        for step in steps:
            with progress.step(str(step), experiment.cost(step)) as update:
                experiment.take(step, update)

    if resources.scheduler and agenda.costs:
        _take_on_cluster(agenda.costs, describe(experiment, scratch), resources, progress)
        take_here(here)
        return
    jobs = min(resources.jobs_for(experiment), max(1, len(agenda.costs)))
    threads = resources.threads_for(experiment.settings, jobs)
    described = describe(experiment, scratch) if jobs > 1 else ""

    def send(worker: Executor) -> None:
        """This process takes again whatever fails there, so an error is the same with any jobs."""
        for step in agenda.turns():
            try:
                warnings = worker.submit(take_step, described, step, threads).result()
            except Exception as error:
                log.info(f"A worker stopped ({type(error).__name__}), so the others take its fits.")
                here.append(step)
                return
            with progress.step(str(step), experiment.cost(step)):
                for warning in warnings:
                    log.warning(warning)

    if jobs > 1:
        log.info(f"Taking {jobs} fits at a time.")
    with using_threads(threads):
        with workers.serving(jobs - 1, send):
            take_here(agenda.turns())
        take_here(here)


class Agenda:
    """The steps that nobody has begun. Those of one fold share their features, so they stay together."""

    def __init__(self, costs: dict[Step, float]) -> None:
        self.costs, self._lock, self._takers = costs, threading.Lock(), Counter[str | None]()
        self._left: dict[str | None, list[Step]] = {}
        for step in costs:
            self._left.setdefault(step.held_out, []).append(step)

    def turns(self) -> Iterator[Step]:
        """For one process: a whole fold, and then the one that most needs help."""

        def need(fold: str | None) -> tuple[int, bool, float]:
            # The saved model's one step is the longest.
            return (
                -self._takers[fold],
                fold is None,
                sum(map(self.costs.__getitem__, self._left[fold])),
            )

        steps: list[Step] = []
        while True:
            with self._lock:
                if not steps:
                    if not (folds := [fold for fold, left in self._left.items() if left]):
                        return
                    steps = self._left[fold := max(folds, key=need)]
                    self._takers[fold] += 1
                step = steps.pop(0)
            yield step


def _take_on_cluster(
    costs: dict[Step, float], described: str, resources: Resources, progress: Progress
) -> None:
    distributed = optional("distributed", "cluster")
    try:
        client = distributed.Client(
            resources.scheduler, timeout=CONNECT_SECONDS, set_as_default=False
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"--scheduler: nothing answers at {resources.scheduler} ({error}). Start `dask "
            "scheduler`, and give its address, as in tcp://127.0.0.1:8786."
        ) from None
    # The longest step goes first, and those that wait on others go last.
    steps = sorted(
        costs,
        key=lambda s: (not s.tunes, s.held_out is not None, bool(s.trial), s.method == RECOMMENDED),
    )
    threads = Threads(resources.threads, resources.threads) if resources.threads else None
    log.info(f"Sending {len(steps)} fits to the workers.")
    with client:
        pool = client.get_executor(pure=False)
        futures = {pool.submit(take_step, described, step, threads): step for step in steps}
        try:
            for future in as_completed(futures):
                with progress.step(str(futures[future]), costs[futures[future]]):
                    for warning in future.result():
                        log.warning(warning)
        except distributed.KilledWorker:
            raise InputError(
                "A worker died during a fit, most likely for lack of memory. Use larger workers, and "
                "run the same command again: finished fits are kept."
            ) from None


def take_step(described: str, step: Step, threads: Threads | None) -> list[str]:
    """Gives its warnings. On a Dask worker the threads are by default the worker's own number."""
    threads = threads or Threads(
        *[optional("distributed", "cluster").get_worker().state.nthreads] * 2
    )
    logger, handler = logging.getLogger("crossward"), BufferingHandler(sys.maxsize)
    handler.setLevel(logging.WARNING)
    with _ONE_FIT_AT_A_TIME, using_threads(threads):
        logger.addHandler(handler)
        try:
            open_experiment(described).take(step)
        finally:
            logger.removeHandler(handler)
    return [record.getMessage() for record in handler.buffer]


def describe(experiment: Experiment, scratch: Path) -> str:
    """Saves the examples, and gives all that a worker needs to make the same experiment."""
    assert experiment.cache
    save_examples(experiment.examples, examples := scratch.resolve() / "examples")
    own = {*ExperimentSettings.model_fields, *(experiment.settings.model_extra or ())}
    plan = {
        "examples": str(examples),
        "cache": str(experiment.cache.folder.resolve()),
        "shared": experiment.cache.shared,
        "settings": experiment.settings.model_dump(mode="json", include=own - {"task", "include"}),
        "calendar": experiment.calendar,
    }
    return json.dumps(plan)


@lru_cache(maxsize=1)
def open_experiment(described: str) -> Experiment:
    plan = json.loads(described)
    if plan["shared"]["crossward"] != version("crossward"):
        raise InputError(
            f"A worker has crossward {version('crossward')}. Install "
            f"{plan['shared']['crossward']} on all of them."
        )
    if not Path(plan["examples"]).is_dir():
        raise InputError(
            f"A worker cannot see {plan['examples']}. Put --out on a file system that all of them share."
        )
    settings = ExperimentSettings.model_validate(plan["settings"])
    cache = Cache(Path(plan["cache"]), plan["shared"])
    return Experiment(open_examples(Path(plan["examples"])), settings, cache, plan["calendar"])
