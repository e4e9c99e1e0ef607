"""How many fits this machine takes at once, and the processes that take them."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from pydantic import Field

from crossward.cohort.shards import SIZE
from crossward.fitting.settings import ExperimentSettings
from crossward.fitting.steps import Experiment
from crossward.machine import Threads, cores, free_memory, manage_memory_lazily
from crossward.methods.registry import RECOMMENDED, candidates, get_method
from crossward.settings import Settings

WIDE, MOST_THREADS = (
    256,
    8,
)  # only a network as wide as this gains from threads, and only up to these
# What a fit needs at its peak, in bytes: for its libraries, for each event in memory, and for each
# code that a training row has.
BASE_BYTES, EVENT_BYTES, CELL_BYTES = 700_000_000, 350, 900
CODES_A_ROW = 40


class Resources(Settings):
    jobs: int | None = Field(None, ge=1, le=1024)
    scheduler: str | None = None
    threads: int | None = Field(None, ge=1, le=1024)  # for each fit

    def threads_for(self, settings: ExperimentSettings, jobs: int = 1) -> Threads:
        """Those that a result can depend on do not depend on the jobs."""
        is_wide = (
            settings.network.width >= WIDE
            or settings.images.pretrained
            or settings.notes.pretrained
        )
        exact = self.threads or (min(cores(), MOST_THREADS) if is_wide else 1)
        return Threads(exact, self.threads or max(1, cores() // jobs))

    def most_jobs(self, settings: ExperimentSettings) -> int:
        if self.scheduler or multiprocessing.current_process().daemon:  # which may start no process
            return 1
        return self.jobs or max(1, cores() // (self.threads_for(settings).exact or 1))

    def jobs_for(self, experiment: Experiment) -> int:
        """By default, as many as have a core and fit in memory. A GPU takes one at a time."""
        settings, examples = experiment.settings, experiment.examples
        if (jobs := self.most_jobs(settings)) == 1 or self.jobs:
            return jobs
        if _may_use_a_gpu(settings, has_recordings=bool(examples.recordings.height)):
            return 1
        if SIZE in examples.rows.columns:  # the events are on disk
            events, in_memory = int(examples.rows[SIZE].sum()), 5_000_000
        else:
            events = in_memory = examples.events.height
        cells = min(events, CODES_A_ROW * len(examples))
        if examples.timeline.repeats:
            cells = CODES_A_ROW * min(len(examples), 2 * settings.max_training_rows)
        return max(
            1,
            min(jobs, free_memory() // (BASE_BYTES + EVENT_BYTES * in_memory + CELL_BYTES * cells)),
        )


def _has_networks(settings: ExperimentSettings) -> bool:
    names = candidates(settings.methods) if RECOMMENDED in settings.methods else settings.methods
    return any(get_method(name).neural for name in names)


def _may_use_a_gpu(settings: ExperimentSettings, *, has_recordings: bool) -> bool:
    is_large = has_recordings or settings.network.encoder != "per_code"
    if not _has_networks(settings) or (settings.training.device == "auto" and not is_large):
        return False
    from crossward.nn.devices import choose_device

    return choose_device(settings.training.device, worthwhile=True).type != "cpu"


class Workers:
    """Processes beside this one. The first begins at once, so that it has its imports when it is needed."""

    def __init__(self, resources: Resources, settings: ExperimentSettings) -> None:
        self._modules = [
            "crossward.fitting.executors",
            *["crossward.methods.neural"] * _has_networks(settings),
            "lightgbm",
        ]
        self._threads = resources.threads_for(settings).exact
        self._pools = [self._started()] if resources.most_jobs(settings) > 1 else []

    def _started(self) -> Any:
        # Unlike the standard library's pool, this one needs no main guard in the user's script.
        from joblib.externals import loky

        limits = dict.fromkeys(("OMP_NUM_THREADS", "POLARS_MAX_THREADS"), str(self._threads))
        pool = loky.ProcessPoolExecutor(1, env=limits, initializer=manage_memory_lazily)
        return pool, pool.submit(_begin, os.getpid(), self._modules)

    @contextmanager
    def serving(self, count: int, work: Callable[[Executor], None]) -> Iterator[None]:
        """Meanwhile each of `count` workers is handed to `work`, once it is ready."""
        self.close(keep=count)
        self._pools += [self._started() for _ in range(count - len(self._pools))]
        busy: list[threading.Thread] = []

        def serve(pool: Executor, ready: Any) -> None:
            with suppress(Exception):  # one that cannot start leaves its steps to the others
                ready.result()
                busy.append(threading.current_thread())
                work(pool)

        for own in self._pools:
            threading.Thread(target=serve, args=own, daemon=True).start()
        yield
        for thread in busy:
            thread.join()
        self.close()

    def close(self, keep: int = 0) -> None:
        while len(self._pools) > keep:
            self._pools.pop()[0].shutdown(kill_workers=True)


def _begin(parent: int, modules: list[str]) -> None:
    """A worker must not outlive a run that was killed."""

    def watch() -> None:
        while os.getppid() == parent:
            threading.Event().wait(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    for name in modules:
        import_module(name)
