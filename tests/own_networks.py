"""Networks as users write them, good and bad."""

import numpy as np
import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self, inputs, outputs, hidden):
        super().__init__()
        self.first, self.block, self.last = (
            nn.Linear(inputs, hidden[0]),
            nn.Linear(hidden[0], hidden[0]),
            nn.Linear(hidden[0], outputs),
        )

    def forward(self, x):
        x = self.first(x).tanh()
        return self.last(x + self.block(x).tanh())


class Aliased(nn.Module):
    """Has a layer under two names, and draws its weights from NumPy."""

    def __init__(self, inputs, outputs, hidden):
        super().__init__()
        self.layer = nn.Linear(inputs, outputs)
        self.layer.weight.data = torch.tensor(np.random.randn(outputs, inputs)).float()
        self.net = nn.Sequential(self.layer)

    def forward(self, x):
        return self.net(x)


class WrongShape(Residual):
    def forward(self, x):
        return super().forward(x).sum(-1)


class WithBatchNorm(nn.Sequential):
    def __init__(self, inputs, outputs, hidden):
        super().__init__(nn.BatchNorm1d(inputs), nn.Linear(inputs, outputs))


class WithDropout(nn.Sequential):
    def __init__(self, inputs, outputs, hidden):
        super().__init__(nn.Dropout(), nn.Linear(inputs, outputs))
