"""GPT-2, for a host that has PyTorch alone."""

import torch
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.queries_keys_values = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.projection = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU("tanh"),
            nn.Linear(4 * width, width),
            nn.Dropout(dropout),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.queries_keys_values(x).chunk(3, 2)
        )
        dropout = self.dropout if self.training else 0.0
        attended = functional.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt2(nn.Module):
    """Gives the loss of predicting each next token. The default sizes are GPT-2 small's, with a padded vocabulary."""

    def __init__(
        self, vocabulary: int = 50304, context: int = 1024, width: int = 768, layers: int = 12, dropout: float = 0.1
    ) -> None:
        super().__init__()
        self.vocabulary, self.context = vocabulary, context
        self.tokens, self.places = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        blocks = [Block(width, width // 64, dropout) for _ in range(layers)]
        self.body = nn.Sequential(nn.Dropout(dropout), *blocks, nn.LayerNorm(width))
        for part in self.modules():
            if isinstance(part, nn.Linear | nn.Embedding):
                nn.init.normal_(part.weight, std=0.02)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        given, wanted = text[:, :-1], text[:, 1:]
        hidden = self.body(self.tokens(given) + self.places.weight[: given.shape[1]])
        return functional.cross_entropy(functional.linear(hidden, self.tokens.weight).flatten(0, 1), wanted.flatten())

    def random_texts(self, count: int) -> torch.Tensor:
        return torch.randint(self.vocabulary, (count, self.context + 1))


def tiny_gpt2(context: int = 32, dropout: float = 0.1) -> Gpt2:
    return Gpt2(vocabulary=256, context=context, width=128, layers=2, dropout=dropout)
