"""ABLkit, given `a + b` and the LeNet: Huang et al., Frontiers of Computer Science, 2024."""

import contextlib
import logging
import tempfile
from collections.abc import Callable

import numpy as np
import torch
from ablkit.bridge import SimpleBridge
from ablkit.learning import ABLModel, BasicNN
from ablkit.reasoning import KBBase, Reasoner
from torch import nn

SEGMENTS = 100  # in a pass over the data. Each has its labels abduced, and is then trained on
RATE = 3e-4  # the best of 1e-4, 3e-4 and 1e-3, on images held out from the training set


class Addition(KBBase):
    def logic_forward(self, digits: list[int]) -> int:
        return sum(digits)


def lenet() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU()),
        nn.Flatten(),
        *(nn.Linear(256, 120), nn.ReLU()),
        *(nn.Linear(120, 84), nn.ReLU()),
        nn.Linear(84, 10),
    )


def as_tensor(images: np.ndarray) -> torch.Tensor:
    """Standardised, with the channel first."""
    return (torch.from_numpy(images).movedim(-1, -3) - 0.1307) / 0.3081


def trained_reader(x: np.ndarray, y: np.ndarray, passes: int) -> Callable[[np.ndarray], np.ndarray]:
    torch.manual_seed(np.random.randint(2**31))
    network = lenet()
    optimizer = torch.optim.RMSprop(network.parameters(), RATE, alpha=0.9)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, RATE, total_steps=passes * SEGMENTS, pct_start=0.15
    )
    learner = BasicNN(network, nn.CrossEntropyLoss(label_smoothing=0.2), optimizer, schedule)
    reasoner = Reasoner(Addition(list(range(10))), require_more_revision=2)  # so every reading
    bridge = SimpleBridge(ABLModel(learner), reasoner, metric_list=[])
    bridge._maybe_eval = lambda *arguments: None  # the benchmark scores both sides, untimed
    pairs = [list(pair) for pair in as_tensor(x)]
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # for its log
        bridge.train((pairs, None, y.tolist()), loops=passes, segment_size=1 / SEGMENTS)
    return lambda images: network(as_tensor(images)).argmax(dim=1).numpy()
