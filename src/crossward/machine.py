"""The cores and the memory that this process really has, and how many threads a fit takes."""

import atexit
import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import NamedTuple

# A container's limit and its use, in the two versions of Linux's control groups.
CGROUPS = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
GLANCE_SECONDS = 0.05


class Threads(NamedTuple):
    """`exact` is for work whose last digits depend on it. Work that does not may use up to `most`."""

    exact: int | None = None
    most: int | None = None


_THREADS = ContextVar("threads", default=Threads())  # noqa: B039  # it cannot change


@cache
def cores() -> int:
    """Within this process's affinity and its container's quota."""
    from joblib import cpu_count

    return cpu_count()


def free_memory() -> int:
    """In bytes."""
    import psutil

    free = psutil.virtual_memory().available
    for limit, stat, key in CGROUPS:
        with suppress(OSError, ValueError, KeyError):  # there is none, or it has no limit
            most, used = (Path("/sys/fs/cgroup", name).read_text() for name in (limit, stat))
            free = min(free, int(most) - int(dict(map(str.split, used.splitlines()))[key]))
    return free


@contextmanager
def using_threads(threads: Threads) -> Iterator[None]:
    import scipy.linalg  # noqa: F401  # the limit reaches only libraries that are loaded
    from threadpoolctl import threadpool_limits

    token = _THREADS.set(threads)
    try:
        with threadpool_limits(threads.exact, "blas"):
            yield
    finally:
        _THREADS.reset(token)


def threads_for(useful: int) -> int:
    """For work that gives the same result on any number. A thread too many costs more than it brings."""
    return 1 if useful <= 1 else min(useful, _THREADS.get().most or cores())


def idle_threads_for(useful: int) -> int:
    """For threads that often wait for each other. One that shares its core slows them all tenfold."""
    if (threads := threads_for(useful)) == 1:
        return 1
    import psutil

    idle = sum(1 - busy / 100 for busy in psutil.cpu_percent(GLANCE_SECONDS, percpu=True))
    return max(1, min(threads, round(idle)))


def exact_threads() -> int | None:
    return _THREADS.get().exact


def manage_memory_lazily() -> None:
    """For a process of our own, since both settings hold for the whole of it."""
    # PyTorch and the like make millions of objects, which are slow to search.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # By default glibc hands a step's large arrays back to the system, and the next step waits for them.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it allows
        mallopt(M_TRIM_THRESHOLD, 256 * 2**20)
