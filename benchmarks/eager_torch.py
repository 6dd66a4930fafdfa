"""The NSR paper's three small models, as plain eager PyTorch, written from its equations."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

EPSILON = 1e-7


def glorot(rows: int, columns: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(rows, columns)))


class NSR(nn.Module):
    """`σ(b + Σ W_+ S + W_0 Z)` over the redundant registers, with λ = 1 (section 3)."""

    def __init__(self, columns: int, redundancy: int = 10) -> None:
        super().__init__()
        self.minuend, self.subtrahend = glorot(columns, redundancy), glorot(columns, redundancy)
        self.plus, self.zero = glorot(redundancy, 1), glorot(redundancy, 1)
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        sign = torch.tanh(x @ self.minuend.softmax(0) - x @ self.subtrahend.softmax(0))
        return torch.sigmoid(self.bias + sign @ self.plus + (1 - 2 * sign**2) @ self.zero)


class NALU(nn.Module):
    """Trask et al.'s unit, with a bias so that it can express `e + 4`."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.w_hat, self.m_hat, self.gate = (glorot(columns, 1) for _ in range(3))
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        weights, gate = self.w_hat.tanh() * self.m_hat.sigmoid(), torch.sigmoid(x @ self.gate)
        product = torch.exp(torch.log(x.abs() + EPSILON) @ weights)
        return gate * (x @ weights) + (1 - gate) * product + self.bias


class Piecewise(nn.Module):
    """An NSR blends two NALUs (section 4.2)."""

    def __init__(self) -> None:
        super().__init__()
        self.condition, self.if_true, self.if_false = NSR(5), NALU(5), NALU(5)

    def forward(self, x: Tensor) -> Tensor:
        p = self.condition(x)
        return p * self.if_true(x) + (1 - p) * self.if_false(x)


class Minimum(nn.Module):
    """An NSR blends the state with each item in turn (section 4.4)."""

    def __init__(self) -> None:
        super().__init__()
        self.comparator = NSR(2)

    def forward(self, x: Tensor) -> Tensor:
        state, *items = x.unbind(1)
        for item in items:
            p = self.comparator(torch.cat([state, item], 1))
            state = p * item + (1 - p) * state
        return state


def trainer(
    model: nn.Module, x: np.ndarray, y: np.ndarray, loss: str = "mae", rate: float = 1e-3
) -> Callable[[int], None]:
    """`run(steps)` continues training on all rows with Adam; by default, the paper's recipe."""
    inputs, targets = (torch.tensor(a, dtype=torch.float32) for a in (x, y))
    optimizer = torch.optim.Adam(model.parameters(), rate)
    measure = {"mae": nn.functional.l1_loss, "bce": nn.functional.binary_cross_entropy}[loss]

    def run(steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            measure(model(inputs), targets).backward()
            optimizer.step()

    return run


def predict(model: nn.Module, x: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        return model(torch.tensor(x, dtype=torch.float32)).numpy()
