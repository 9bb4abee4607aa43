"""The recipes' stand-in for your data and model: next-token prediction on made-up sentences.

The first epoch's sentences are short, and later ones long. A long one takes about 100 MB in a training step,
so a batch that fitted at first runs out of memory after the first checkpoint.
"""

import torch
from torch import nn

VOCABULARY = 16384
EPOCHS = 2
EXAMPLES_PER_EPOCH = 32


def sentences(epoch: int) -> torch.Tensor:
    length = 16 if epoch == 0 else 512
    starts = torch.randint(64, (EXAMPLES_PER_EPOCH, 1), generator=torch.Generator().manual_seed(epoch))
    return (starts + torch.arange(length)) % 64


def model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(VOCABULARY, 8), nn.Linear(8, VOCABULARY))


def loss(network: nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(network(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
