"""The whole network: an encoder for each modality, their fusion, then the embedding h, then the head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from crossward.networks.batch import Batch, Source, TokenSpace
from crossward.networks.embedding import TokenEmbedding
from crossward.networks.fusion import Fusion
from crossward.networks.per_code import PerCodeEncoder
from crossward.networks.settings import NetworkSettings
from crossward.networks.transformer import TransformerEncoder

ENCODERS = {"per_code": PerCodeEncoder, "transformer": TransformerEncoder}


class Standardise(nn.Module):
    """Gives each dimension of h zero mean and unit variance over stays, with no learned scale.

    Otherwise the encoder defeats both penalties by making h nearly the same for everyone.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        variance, mean = (
            torch.var_mean(x, 0, correction=0) if self.training else (self.variance, self.mean)
        )
        return (x - mean) * (variance + 1e-4).rsqrt()


class Network(nn.Module):
    """`encoders` has a module for each modality but the record, from its pieces to vectors."""

    def __init__(
        self, space: TokenSpace, settings: NetworkSettings, encoders: Sequence[nn.Module] = ()
    ) -> None:
        super().__init__()
        self.rows_at_once = 64 if encoders else 512
        self.embedding = TokenEmbedding(space, settings.width)
        self.encoder = ENCODERS[settings.encoder](settings)
        self.fusion = (
            Fusion(list(encoders), settings.width, settings.heads, settings.dropout)
            if encoders
            else None
        )
        self.project = nn.Linear(settings.width, settings.embedding, bias=False)
        self.standardise = Standardise(settings.embedding)
        self.head = nn.Linear(settings.embedding, 1)

    def encode(self, batch: Batch, embedded: Tensor | None = None) -> Tensor:
        """The state of each row, before it is narrowed to h."""
        record = self.encoder(
            self.embedding(batch.tokens) if embedded is None else embedded, batch.tokens
        )
        return self.fusion(record, batch) if self.fusion else record

    def read(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """The embedding h and the log odds of the outcome."""
        h = self.standardise(self.project(state))
        return h, self.head(h).squeeze(1)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.read(self.encode(batch))

    @torch.no_grad()
    def infer(self, source: Source) -> tuple[Tensor, Tensor]:
        """`forward` for any number of rows, with dropout off."""
        self.eval()
        parts = [
            self(source.take(rows)) for rows in torch.arange(source.rows).split(self.rows_at_once)
        ]
        return torch.cat([h for h, _ in parts]), torch.cat([logits for _, logits in parts])

    @torch.no_grad()
    def fix_scale(self, source: Source, rows: Tensor) -> None:
        """Take h's scale from these training rows, so that a risk never depends on its batch."""
        self.eval()
        x = torch.cat(
            [self.project(self.encode(source.take(r))) for r in rows.split(self.rows_at_once)]
        )
        self.standardise.variance, self.standardise.mean = torch.var_mean(x, 0, correction=0)
