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


class Network(nn.Module):
    def __init__(self, space: TokenSpace, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings = settings
        self.embedding = TokenEmbedding(space, settings.width)
        self.encoder = ENCODERS[settings.encoder](settings)
        # With a learned scale the encoder could defeat both penalties by resizing h.
        self.project = nn.Sequential(
            nn.Linear(settings.width, settings.embedding),
            nn.LayerNorm(settings.embedding, elementwise_affine=False),
        )
        self.head = nn.Linear(settings.embedding, 1)

    def encode(self, tokens: Tokens) -> Tensor:
        """The encoder's state for each row, before it is narrowed to h."""
        return self.encoder(self.embedding(tokens), tokens)

    def forward(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        """The embedding h and the log odds of the outcome."""
        h = self.project(self.encode(tokens))
        return h, self.head(h).squeeze(1)

    @torch.no_grad()
    def infer(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        """`forward` for any number of rows, with dropout off."""
        self.eval()
        parts = [self(tokens.take(r)) for r in torch.arange(tokens.rows).split(PREDICTION_ROWS)]
        return torch.cat([h for h, _ in parts]), torch.cat([logits for _, logits in parts])
