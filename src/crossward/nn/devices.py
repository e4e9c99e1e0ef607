"""Where a network runs, and in what precision it trains."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from crossward.errors import InputError
from crossward.machine import exact_threads

# A narrower network gains nothing from bfloat16, since its time goes on moving data.
NARROWEST_FOR_BFLOAT16 = 256
T = TypeVar("T")


def choose_device(asked: str, *, worthwhile: bool) -> torch.device:
    """`auto` takes a CUDA GPU for a network that is large enough to be `worthwhile`."""
    if asked == "auto":
        asked = "cuda" if worthwhile and torch.cuda.is_available() else "cpu"
    available: dict[str, Callable[[], bool]] = {
        "cpu": lambda: True,
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
    }
    if asked not in available:
        raise InputError(f"--device is {asked!r}, but must be auto, cpu, cuda or mps.")
    if not available[asked]():
        raise InputError(
            f"The device is {asked}, but this machine's PyTorch {torch.__version__} finds none. "
            "Use --device cpu, or install a build of PyTorch for that device."
        )
    if asked != "cuda":
        return torch.device(asked)
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())


def trains_in_bfloat16(asked: str, device: torch.device, width: int) -> bool:
    if asked != "auto":
        return asked == "bfloat16"
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return native and width >= NARROWEST_FOR_BFLOAT16


def creating_on(device: torch.device) -> AbstractContextManager[object]:
    """Inside, new tensors are made on the device."""
    return nullcontext() if device.type == "cpu" else device


@contextmanager
def own_random_state(device: torch.device, seed: int | None = None) -> Iterator[None]:
    """The caller's is not ours to move."""
    with torch.random.fork_rng(devices=[device] * (device.type == "cuda")):
        if seed is not None:
            set_seed(seed, device)
        yield


def set_seed(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


class _WithWeights(nn.Module):
    def __init__(self, function: Callable[[Tensor], Any], weights: nn.Module) -> None:
        super().__init__()
        self.function, self.weights = function, weights

    def forward(self, rows: Tensor) -> Any:
        return self.function(rows)


def graphed(function: Callable[[Tensor], T], weights: nn.Module) -> Callable[[Tensor], T]:
    """A CUDA graph for each size of batch, which launches all the function's small kernels at once."""
    graphs: dict[int, Any] = {}
    # A graph is captured on a stream of its own, by design.
    torch.autograd.graph.set_warn_on_accumulate_grad_stream_mismatch(False)

    def replay(rows: Tensor) -> T:
        if len(rows) not in graphs:
            gc.collect()  # an earlier graph must not be freed while this one is captured
            with own_random_state(rows.device):
                module = _WithWeights(function, weights)
                graphs[len(rows)] = torch.cuda.make_graphed_callables(
                    module, (rows.clone(),), allow_unused_input=True
                )
        return graphs[len(rows)](rows)

    return replay


@contextmanager
def threads_of(*, is_large: bool) -> Iterator[None]:
    """A small network is slower on several threads than on one, and far slower if cores are busy."""
    before = torch.get_num_threads()
    if (wanted := exact_threads() or (before if is_large else 1)) == before:
        yield
        return
    torch.set_num_threads(wanted)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def repeatable(device: torch.device, *, strict: bool = True) -> Iterator[None]:
    """On a GPU: sums in a fixed order, and true float32, so that a risk never depends on its run."""
    if device.type != "cuda":
        yield
        return
    memory = torch.utils.deterministic
    before = torch.are_deterministic_algorithms_enabled(), memory.fill_uninitialized_memory  # type: ignore[attr-defined]
    torch.use_deterministic_algorithms(True, warn_only=not strict)
    memory.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        with (
            torch.cuda.device(device),
            torch.backends.cudnn.flags(True, deterministic=True, allow_tf32=False),
        ):
            yield
    except torch.OutOfMemoryError:
        raise InputError(
            "The GPU ran out of memory. Raise training.accumulate, or lower training.batch_size."
        ) from None
    finally:
        torch.use_deterministic_algorithms(before[0])
        memory.fill_uninitialized_memory = before[1]  # type: ignore[attr-defined]
