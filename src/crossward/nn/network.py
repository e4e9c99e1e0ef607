"""The whole network: an encoder for each modality, their fusion, then the embedding h, then the head."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from crossward.errors import TrainingError
from crossward.nn.batch import Batch, Source, TokenSpace
from crossward.nn.devices import choose_device
from crossward.nn.distributed import all_rows, mean_over_rows, rank_and_size, sharing
from crossward.nn.encoders.causal import CausalTransformer
from crossward.nn.encoders.embedding import TokenEmbedding
from crossward.nn.encoders.fusion import Fusion
from crossward.nn.encoders.record import PerCodeEncoder
from crossward.nn.settings import NetworkSettings, encoder_class
from crossward.outcomes.base import Outcome
from crossward.outcomes.binary import BINARY

EPSILON = 1e-4


def moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """The batch's variance and mean."""
    mean = mean_over_rows(x)
    return mean_over_rows((x - mean).square()), mean


def standardised(x: Tensor, given: tuple[Tensor, Tensor] | None = None) -> Tensor:
    """By the given variance and mean, or else by the batch's own."""
    variance, mean = given or moments(x)
    return (x - mean) * (variance + EPSILON).rsqrt()


class Head(nn.Linear):
    """Several logits: a level for each, plus a few scores times the outcome's bases."""

    basis: Tensor

    def __init__(self, width: int, outcome: Outcome) -> None:
        basis = torch.tensor(np.vstack(outcome.bases), dtype=torch.float32)
        super().__init__(width, len(basis))
        self.weight.data[len(outcome.bases[0]) :] = 0
        self.bias = nn.Parameter(torch.zeros(basis.shape[1]))
        self.register_buffer("basis", basis, persistent=False)

    def forward(self, h: Tensor) -> Tensor:
        return functional.linear(h, self.basis.T @ self.weight, self.bias)


class Network(nn.Module):
    """`encoders` has a module for each modality but the record, from its pieces to vectors.

    Each dimension of h has zero mean and unit variance over stays, with no learned scale. Otherwise
    the encoder defeats both penalties by making h nearly the same for everyone.

    Only the encoders move to a device or a lower precision. What follows them is small, and the
    penalties' solvers want float32, so batches come in and results go out on the CPU.
    """

    mean: Tensor
    variance: Tensor

    def __init__(
        self,
        space: TokenSpace,
        settings: NetworkSettings,
        encoders: Sequence[nn.Module] = (),
        outcome: Outcome = BINARY,
        summaries: Sequence[int] = (),
        *,
        causal: bool = False,
    ) -> None:
        super().__init__()
        self.outcome, self.rows_at_once = outcome, 64 if encoders else 512
        self.causal = CausalTransformer(space, settings) if causal else None
        if (
            causal
        ):  # the transformer adds to each code's summaries, which reach back to the stay's start
            settings = settings.model_copy(update={"encoder": "per_code", "layers": 1})
        self.low_precision, self.accumulate = False, 1  # in training only
        self.embedding = TokenEmbedding(space, settings.width, timed=settings.encoder != "per_code")
        self.encoder = encoder_class("record", settings.encoder)(settings)
        self.fusion = Fusion(list(encoders), summaries, settings) if encoders else None
        self.project = nn.Linear(settings.width, settings.embedding, bias=False)
        self.register_buffer("mean", torch.zeros(settings.embedding))
        self.register_buffer("variance", torch.ones(settings.embedding))
        self.head = (
            Head(settings.embedding, outcome) if outcome.bases else nn.Linear(settings.embedding, 1)
        )

    @property
    def device(self) -> torch.device:
        return self.embedding.presence.device

    @property
    def is_large(self) -> bool:
        return bool(self.fusion or self.causal) or not isinstance(self.encoder, PerCodeEncoder)

    def place(self, asked: str) -> Self:
        device = choose_device(asked, worthwhile=self.is_large)
        nn.ModuleList(filter(None, (self.embedding, self.encoder, self.causal, self.fusion))).to(
            device
        )
        return self

    def encode(self, batch: Batch) -> Tensor:
        """The state of each row, before it is narrowed to h.

        To accumulate, each part is encoded now and again in the backward pass. So the losses see the
        whole batch, and memory holds the activations of one part.
        """
        if self.accumulate == 1 or not torch.is_grad_enabled():
            return self._encode(batch)
        # The anchor tells `checkpoint` whose random state to keep.
        anchor = self.embedding.presence
        parts = batch.split(min(self.accumulate, batch.rows))
        return torch.cat(
            [checkpoint(lambda _, p=p: self._encode(p), anchor, use_reentrant=False) for p in parts]
        )

    def _encode(self, batch: Batch) -> Tensor:
        batch = batch.to(self.device)
        with torch.autocast(self.device.type, torch.bfloat16, self.low_precision and self.training):
            if isinstance(self.encoder, PerCodeEncoder):
                record = self.encoder.from_sum(self.embedding.summed(batch.tokens))
            else:
                record = self.encoder(self.embedding(batch.tokens), batch.tokens)
                if record.shape != (expected := (batch.rows, self.project.in_features)):
                    raise TrainingError(
                        f"The encoder gave the shape {tuple(record.shape)}, but rows x width is {expected}."
                    )
            if self.causal and batch.history:
                record = record + self.causal(batch.history)
            return self.fuse(record, batch)

    def fuse(self, record: Tensor, batch: Batch) -> Tensor:
        state = self.fusion(record, batch) if self.fusion else record
        return state.to(self.project.weight)

    def read(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """The embedding h and the logits of the outcome."""
        return self._heads(self.project(state))

    def _heads(self, x: Tensor) -> tuple[Tensor, Tensor]:
        h = standardised(x, None if self.training else (self.variance, self.mean))
        return h, self.head(h) if self.outcome.bases else self.head(h).squeeze(1)

    def gain(self, state: Tensor) -> Tensor:
        """How far the logits move for a unit of the state, on this batch."""
        variance, _ = moments(self.project(state))
        weight = self.head.weight.squeeze(0) * (variance + EPSILON).rsqrt()
        return (weight @ self.project.weight).norm()

    def group_lasso(self) -> Tensor:
        products = self.fusion and self.fusion.products
        return sum(products.group_lasso() if products else (), self.embedding.group_lasso()).cpu()

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.read(self.encode(batch))

    @torch.no_grad()
    def infer(self, source: Source) -> tuple[Tensor, Tensor]:
        """`forward` for any number of rows, with dropout off."""
        if 0 < source.rows <= self.rows_at_once and rank_and_size()[1] == 1 and not self.training:
            return self.read(self.encode(source.whole))
        return self._heads(self._projected(source, torch.arange(source.draws)))

    @torch.no_grad()
    def fix_scale(self, source: Source, drawn: Tensor) -> None:
        """Take h's scale from these training rows, so that a risk never depends on its batch."""
        self.variance, self.mean = torch.var_mean(self._projected(source, drawn), 0, correction=0)

    def _projected(self, source: Source, drawn: Tensor) -> Tensor:
        """Processes that share a fit each take a part of the rows."""
        self.eval()
        rank, size = rank_and_size()
        own = drawn.tensor_split(size)[rank]
        with sharing(False):
            parts = [
                self.project(self.encode(source.take(source.rows_of(r))))
                for r in source.in_parts(own, self.rows_at_once)
                if len(r)
            ]
        return all_rows(torch.cat([self.mean.new_zeros(0, len(self.mean)), *parts]))
