"""How a head finds its place in a column, as a blur over the cells or as one integer."""

from typing import Protocol

from keras import ops

from keras_nsr._core.numerics import Tensor
from keras_nsr.mrcn.machine.portable_ops import argmax, hardmax

BACK, STAY, FORWARD = -1, 0, 1
MOVES = (BACK, STAY, FORWARD)


class Addressing(Protocol):
    """One way to move heads.

    In the methods, `pointer` is a soft head's state, `(batch, width)`. `end` marks the last cell
    of each example's column, one-hot, so that a batch can mix lengths. `control` is what the
    controller gives one head at one step.

    Attributes:
        controls: The width of `control`.
        noisy: Whether training adds Gumbel noise to `control`.
    """

    controls: int
    noisy: bool

    def bias(self, direction: int) -> list[float]:
        """The control with which an untrained head walks in `direction`."""

    def start(self, end: Tensor) -> Tensor:
        """A pointer at cell 0."""

    def attention(self, pointer: Tensor, end: Tensor, exact: bool) -> Tensor:
        """The pointer's distribution over the cells."""

    def move(self, pointer: Tensor, control: Tensor, end: Tensor, exact: bool) -> Tensor:
        """The next pointer."""

    def advance(self, position: Tensor, control: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        """A hardened head's next position, as a float, and the index of the cell that it is on."""


class Shift:
    """Each column is a ring, on which a head steps back, stays or steps forward.

    The pointer is the distribution over the cells, and the control a logit for each of `MOVES`.
    """

    controls = len(MOVES)
    noisy = True
    _START_LOGIT = 4.0  # at 2, addition fails on one seed in five

    def bias(self, direction: int) -> list[float]:
        return [self._START_LOGIT if move == direction else 0.0 for move in MOVES]

    def start(self, end: Tensor) -> Tensor:
        return ops.concatenate([ops.ones_like(end[:, :1]), ops.zeros_like(end[:, 1:])], axis=1)

    def attention(self, pointer: Tensor, end: Tensor, exact: bool) -> Tensor:
        return pointer

    def move(self, pointer: Tensor, control: Tensor, end: Tensor, exact: bool) -> Tensor:
        chances = hardmax(control) if exact else ops.softmax(control)
        at_first = pointer[:, :1]
        at_end = pointer * end
        # `ops.roll` would wrap around at the end of the padding, not at the column's own end.
        back = ops.concatenate([pointer[:, 1:], ops.zeros_like(at_first)], axis=1) + at_first * end
        wrapped = ops.sum(at_end, axis=1, keepdims=True)
        forward = ops.concatenate([wrapped, (pointer - at_end)[:, :-1]], axis=1)
        return chances[:, :1] * back + chances[:, 1:2] * pointer + chances[:, 2:] * forward

    def advance(self, position: Tensor, control: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        move = BACK + argmax(control)
        index = (ops.cast(position, "int32") + move + length) % length
        return ops.cast(index, position.dtype), index


class Gaussian:
    """The paper's Eq. 5 and 7: the pointer is a real position and a sharpness, β.

    The control is the change in position, and the next sharpness before a softplus.
    """

    controls = 2
    noisy = False
    _START_SHARPNESS = 4.0  # leaves 2% of the attention on the second cell
    _SHARPNESS_BIAS = 2.0  # leaves 10% on each neighbour, so that the position has a gradient
    _NEVER = -1e30  # the logit of the padding

    def bias(self, direction: int) -> list[float]:
        return [float(direction), self._SHARPNESS_BIAS]

    def start(self, end: Tensor) -> Tensor:
        zero = ops.zeros_like(end[:, :1])
        return ops.concatenate([zero, zero + self._START_SHARPNESS], axis=1)

    def attention(self, pointer: Tensor, end: Tensor, exact: bool) -> Tensor:
        indices = ops.cumsum(ops.ones_like(end), axis=1) - 1
        last = ops.sum(indices * end, axis=1, keepdims=True)
        position, sharpness = pointer[:, :1], pointer[:, 1:]
        if exact:
            nearest = ops.minimum(ops.maximum(ops.round(position), 0.0), last)
            return ops.cast(indices == nearest, end.dtype)
        logits = -sharpness * ops.square(indices - position)
        logits = ops.where(indices <= last, logits, self._NEVER)
        return ops.exp(logits - ops.logsumexp(logits, axis=1, keepdims=True))

    def move(self, pointer: Tensor, control: Tensor, end: Tensor, exact: bool) -> Tensor:
        position = pointer[:, 0] + control[:, 0]
        sharpness = ops.softplus(control[:, 1])
        return ops.stack([position, sharpness], axis=1)

    def advance(self, position: Tensor, control: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        position = position + control[:, 0]
        index = ops.cast(ops.round(position), "int32")
        return position, ops.minimum(ops.maximum(index, 0), length - 1)


MODES: dict[str, Addressing] = {"shift": Shift(), "gaussian": Gaussian()}
