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
from crossward.nn.table import Table
from crossward.outcomes.base import Outcome
from crossward.outcomes.binary import BINARY

EPSILON = 1e-4


def standardised(x: Tensor, given: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
    """By the given variance and mean, or else by the batch's own. With the factor for each column."""
    centred = x - (given[1] if given else mean_over_rows(x))
    scale = ((given[0] if given else mean_over_rows(centred * centred)) + EPSILON).rsqrt()
    return centred * scale, scale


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

    Only the encoders train in a lower precision, since the penalties' solvers want float32.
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
        self.one_token_a_code = (
            settings.encoder == "transformer"
            and settings.tokens == "window"
            and settings.windows == 1
            and not encoders
            and not settings.recompute
        )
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
        return self.to(choose_device(asked, worthwhile=self.is_large))

    def encode(self, batch: Batch | Table) -> Tensor:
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

    def _encode(self, batch: Batch | Table) -> Tensor:
        if isinstance(batch, Table) and isinstance(self.encoder, PerCodeEncoder):
            return self.encoder.from_sum(self.embedding.summed_table(batch))
        # A CUDA graph cannot keep autocast's cache, and each weight is used only once.
        with torch.autocast(
            self.device.type, torch.bfloat16, self.low_precision, not isinstance(batch, Table)
        ):
            if isinstance(batch, Table):
                return self.encoder.of_table(
                    self.embedding.of_table(batch), batch.there.T > 0
                ).float()
            batch = batch.to(self.device)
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
        return self.heads(self.project(state))[:2]

    def heads(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From the projected state: h, the logits, and the factors that standardised h."""
        h, scale = standardised(x, None if self.training else (self.variance, self.mean))
        return h, self.head(h) if self.outcome.bases else self.head(h).squeeze(1), scale

    def gain(self, scale: Tensor) -> Tensor:
        """How far the logits move for a unit of the state."""
        return ((self.head.weight * scale) @ self.project.weight).norm()

    def group_lasso(self) -> Tensor:
        products = self.fusion and self.fusion.products
        return sum(products.group_lasso() if products else (), self.embedding.group_lasso())

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.read(self.encode(batch))

    @torch.no_grad()
    def infer(self, source: Source) -> tuple[Tensor, Tensor]:
        """`forward` for any number of rows, with dropout off. The results are on the CPU."""
        if 0 < source.rows <= self.rows_at_once and rank_and_size()[1] == 1 and not self.training:
            x = self.project(self.encode(source.whole))
        else:
            x = self._projected(source, torch.arange(source.draws))
        h, logits, _ = self.heads(x)
        return h.cpu(), logits.cpu()

    @torch.no_grad()
    def fix_scale(self, source: Source, drawn: Tensor) -> None:
        """Take h's scale from these training rows, so that a risk never depends on its batch."""
        self.variance, self.mean = torch.var_mean(self._projected(source, drawn), 0, correction=0)

    def _projected(self, source: Source, drawn: Tensor) -> Tensor:
        """Processes that share a fit each take a part of the rows."""
        if self.training:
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
