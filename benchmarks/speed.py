"""Training speed, as ratios of medians from interleaved runs. It needs only PyTorch and pydantic."""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from crossward.nn.batch import Batch, Source, Tokens, TokenSpace
from crossward.nn.devices import choose_device, repeatable, trains_in_bfloat16
from crossward.nn.encoders.embedding import TokenEmbedding
from crossward.nn.network import Network
from crossward.nn.objectives import Objective
from crossward.nn.objectives.adversaries import BestResponse
from crossward.nn.objectives.invariant_risk import OptimalWeights
from crossward.nn.objectives.supervised import SupervisedRisk
from crossward.nn.problems import Labelled, OutcomeProblem
from crossward.nn.settings import NetworkSettings, TrainingSettings
from crossward.nn.trainer import Trainer

CODES, ENVIRONMENTS, STAYS = 40, 3, 2048
# Each stay's number of tokens is log-normal, with about the median and spread of physionet2012's.
LENGTHS = {"event": (410, 0.3), "window": (27, 0.15)}


@dataclass
class Stays(Source):
    tokens: Tokens
    rows: int

    def take(self, rows: Tensor) -> Batch:
        return Batch(self.tokens.take(rows))


def made_up(kind: str) -> tuple[Labelled, TokenSpace]:
    (median, spread), summaries = LENGTHS[kind], 1 if kind == "event" else 9
    lengths = (
        (median * (spread * torch.randn(STAYS)).exp())
        .long()
        .clamp(1, 4096 if kind == "event" else CODES)
    )
    draw = (
        (lambda n: torch.randint(CODES, (n,)))
        if kind == "event"
        else (lambda n: torch.randperm(CODES)[:n])
    )
    code = torch.cat([draw(n).sort().values for n in lengths.tolist()])
    n = len(code)
    tokens = Tokens(
        STAYS,
        torch.repeat_interleave(lengths),
        code,
        torch.randn(n, summaries),
        torch.rand(n),
        torch.rand(n),
        torch.ones(n),
    )
    label, environment = (torch.rand(STAYS) < 0.15).float(), torch.randint(ENVIRONMENTS, (STAYS,))
    return Labelled(Stays(tokens, STAYS), label, environment), TokenSpace(CODES, CODES, summaries)


def ours(
    settings: NetworkSettings,
    data: Labelled,
    space: TokenSpace,
    device: str,
    *,
    penalties: bool = False,
) -> Callable[[Tensor], object]:
    """A whole step as `train` takes it, but with every token kept, as the baseline has them."""
    network = Network(space, settings).place(device)
    network.low_precision = trains_in_bfloat16("auto", network.device, settings.width)
    terms = {
        "adversary": (0.1, BestResponse(ridge=0.01)),
        "invariant_risk": (0.01, OptimalWeights(ridge=0.01)),
    }
    training = TrainingSettings(drop_tokens=0, drop_codes=0)
    objective = Objective(SupervisedRisk(), dict(terms) if penalties else {})
    trainer = Trainer(
        OutcomeProblem(network, objective, data, data, None, training), training, 1e-4
    )

    def step(rows: Tensor) -> None:
        with repeatable(network.device):
            trainer.take(100, rows, 1.0)

    return step


def stock(
    settings: NetworkSettings, data: Labelled, space: TokenSpace, device: str
) -> Callable[[Tensor], object]:
    """What a user would write: PyTorch's encoder, padded to the batch's longest stay, in float32."""
    width = settings.width
    layer = nn.TransformerEncoderLayer(
        width,
        settings.heads,
        4 * width,
        settings.dropout,
        "gelu",
        batch_first=True,
        norm_first=True,
    )
    embed, head = TokenEmbedding(space, width), nn.Linear(width, 1)
    encoder = nn.TransformerEncoder(layer, settings.layers, enable_nested_tensor=False)
    optimiser = torch.optim.AdamW(
        nn.ModuleList([embed, encoder, head]).to(device).parameters(), 1e-4
    )

    def step(rows: Tensor) -> None:
        tokens = data.source.tokens.take(rows).to(torch.device(device))
        real = torch.arange(int(tokens.lengths.max()), device=device) < tokens.lengths[:, None]
        padded = torch.zeros(*real.shape, width, device=device).masked_scatter(
            real[..., None], embed(tokens)
        )
        x = encoder(padded, src_key_padding_mask=~real)
        logits = head((x * real[..., None]).sum(1) / tokens.lengths[:, None]).squeeze(1)
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(
            logits, data.label[rows].to(device)
        ).backward()
        optimiser.step()

    return step


def medians(runs: int, *works: Callable[[int], object]) -> list[float]:
    """The first round warms up and compiles, and is not counted."""
    seconds: list[list[float]] = [[] for _ in works]
    for number in range(runs + 1):
        for work, own in zip(works, seconds, strict=True):
            started = time.perf_counter()
            work(number)
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            own.append(time.perf_counter() - started)
    return [statistics.median(own[1:]) for own in seconds]


def useful_flops(settings: NetworkSettings, lengths: Tensor) -> float:
    """The blocks' matrix products, forward and backward, with no padding and no recomputation."""
    width = settings.width
    return 3 * settings.layers * float((24 * width**2 * lengths + 4 * width * lengths**2).sum())


def compare(
    name: str, size: dict[str, Any], batch: int, runs: int, device: str, *, with_stock: bool
) -> None:
    settings = NetworkSettings(**size)
    data, space = made_up(settings.tokens)
    batches = [torch.randperm(STAYS)[:batch] for _ in range(runs + 1)]
    first = ours(settings, data, space, device)
    second = (
        stock(settings, data, space, device)
        if with_stock
        else ours(settings, data, space, device, penalties=True)
    )
    low = trains_in_bfloat16("auto", torch.device(device), settings.width)
    seconds = medians(runs, lambda n: first(batches[n]), lambda n: second(batches[n]))
    what = (
        "throughput over the baseline"
        if with_stock
        else "step with both penalties over a supervised one"
    )
    print(
        f"{name}, batches of {batch}, {'bfloat16' if low else 'float32'}: {what} "
        f"{seconds[1] / seconds[0]:.2f} ({batch / seconds[0]:,.1f} stays a second)",
        flush=True,
    )


def share_of_a_multiply(batch: int, runs: int, device: str) -> None:
    settings = NetworkSettings(size="paper")
    data, space = made_up(settings.tokens)
    rows, step = torch.randperm(STAYS)[:batch], ours(settings, data, space, device)
    low = trains_in_bfloat16("auto", torch.device(device), settings.width)
    side = min(8192 if device == "cuda" else 4096, 512 * batch)
    square = torch.randn(side, side, device=device, dtype=torch.bfloat16 if low else torch.float32)
    own, multiply = medians(
        runs, lambda n: step(rows), lambda n: [square @ square for _ in range(3)]
    )
    lengths = data.source.tokens.lengths[rows]
    print(
        f"paper, batches of {batch}: useful arithmetic as a share of a matrix multiply "
        f"{useful_flops(settings, lengths) / own / (6 * side**3 / multiply):.0%} "
        f"({int(lengths.sum()) / own:,.0f} events a second)",
        flush=True,
    )


def start_up(runs: int) -> None:
    commands = (["-m", "crossward", "--help"], ["-c", "import torch"])
    works = [
        lambda n, c=c: subprocess.run([sys.executable, *c], check=True, capture_output=True)
        for c in commands
    ]
    own, torchs = medians(runs, *works)
    print(f"crossward --help over import torch: {own / torchs:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--batch", type=int, default=512, help="where memory allows it")
    parser.add_argument(
        "--long-batch", type=int, default=32, help="for the baseline on one token an event"
    )
    parser.add_argument("--paper-batch", type=int, default=4, help="for the baseline of that size")
    parser.add_argument("--full-batch", type=int, help="for the paper's size alone")
    given = parser.parse_args()
    device, runs = choose_device(given.device, worthwhile=True).type, given.runs
    torch.manual_seed(0)
    print(f"PyTorch {torch.__version__} on {device}, {torch.get_num_threads()} threads")
    window, event = {"size": "medium"}, {"size": "medium", "tokens": "event"}
    compare("medium, one token an event", event, given.long_batch, runs, device, with_stock=True)
    compare("medium, window tokens", window, given.batch, 4 * runs, device, with_stock=True)
    if given.paper_batch:
        compare("paper", {"size": "paper"}, given.paper_batch, runs, device, with_stock=True)
        share_of_a_multiply(given.full_batch or given.paper_batch, runs, device)
    compare("medium, one token an event", event, given.batch, runs, device, with_stock=False)
    compare("medium, window tokens", window, given.batch, 4 * runs, device, with_stock=False)
    compare("small, per code", {}, given.batch, 20 * runs, device, with_stock=False)
    start_up(runs)


if __name__ == "__main__":
    main()
