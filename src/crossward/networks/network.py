"""The whole network: tokens, then an encoder, then the embedding h, then the head."""

import torch
from torch import Tensor, nn

from crossward.networks.batch import Tokens, TokenSpace
from crossward.networks.embedding import TokenEmbedding
from crossward.networks.per_code import PerCodeEncoder
from crossward.networks.settings import NetworkSettings
from crossward.networks.transformer import TransformerEncoder

ENCODERS = {"per_code": PerCodeEncoder, "transformer": TransformerEncoder}
PREDICTION_ROWS = 512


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
    def __init__(self, space: TokenSpace, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings = settings
        self.embedding = TokenEmbedding(space, settings.width)
        self.encoder = ENCODERS[settings.encoder](settings)
        self.project = nn.Linear(settings.width, settings.embedding, bias=False)
        self.standardise = Standardise(settings.embedding)
        self.head = nn.Linear(settings.embedding, 1)

    def encode(self, tokens: Tokens) -> Tensor:
        """The encoder's state for each row, before it is narrowed to h."""
        return self.encoder(self.embedding(tokens), tokens)

    def forward(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        """The embedding h and the log odds of the outcome."""
        h = self.standardise(self.project(self.encode(tokens)))
        return h, self.head(h).squeeze(1)

    @torch.no_grad()
    def infer(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        """`forward` for any number of rows, with dropout off."""
        self.eval()
        parts = [self(tokens.take(r)) for r in torch.arange(tokens.rows).split(PREDICTION_ROWS)]
        return torch.cat([h for h, _ in parts]), torch.cat([logits for _, logits in parts])

    @torch.no_grad()
    def fix_scale(self, tokens: Tokens) -> None:
        """Take h's scale from these training rows, so that a risk never depends on its batch."""
        self.eval()
        batches = torch.arange(tokens.rows).split(PREDICTION_ROWS)
        x = torch.cat([self.project(self.encode(tokens.take(rows))) for rows in batches])
        self.standardise.variance, self.standardise.mean = torch.var_mean(x, 0, correction=0)
