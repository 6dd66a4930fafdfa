"""How a head finds its place in a column, as a blur over cells or as one integer.

A blurred pointer is `(batch, width)`. `last` marks each column's final cell, one-hot, so that a
batch can mix lengths. `control` is what the controller gives one head at one step.
"""

from typing import Protocol

from keras import ops

from keras_nsr._core.numerics import Tensor

_START_BIAS = 4.0  # at 2, addition fails on one seed in five


class Addressing(Protocol):
    controls: int
    noisy: bool

    def bias(self, direction: int) -> list[float]:
        """The control with which an untrained head walks in `direction`."""

    def start(self, last: Tensor) -> Tensor:
        """A blurred pointer at cell 0."""

    def weights(self, pointer: Tensor, last: Tensor, exact: bool) -> Tensor:
        """The pointer's distribution over the cells."""

    def move(self, pointer: Tensor, control: Tensor, last: Tensor, exact: bool) -> Tensor:
        """The next blurred pointer."""

    def advance(self, position: Tensor, control: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        """The hardened head's next position, as a float, and the integer cell that it is on."""


class Shift:
    """Each column is a ring, on which a head steps back, stays or steps forward."""

    controls = 3
    noisy = True

    def bias(self, direction: int) -> list[float]:
        return [_START_BIAS * (direction == move) for move in (-1, 0, 1)]

    def start(self, last: Tensor) -> Tensor:
        return ops.concatenate([ops.ones_like(last[:, :1]), ops.zeros_like(last[:, 1:])], axis=1)

    def weights(self, pointer: Tensor, last: Tensor, exact: bool) -> Tensor:
        return pointer

    def move(self, pointer: Tensor, control: Tensor, last: Tensor, exact: bool) -> Tensor:
        moves = sharpened(control) if exact else ops.softmax(control)
        first, at_end = pointer[:, :1], pointer * last
        back = ops.concatenate([pointer[:, 1:], ops.zeros_like(first)], axis=1) + first * last
        wrapped = ops.sum(at_end, axis=1, keepdims=True)
        forward = ops.concatenate([wrapped, (pointer - at_end)[:, :-1]], axis=1)
        return moves[:, :1] * back + moves[:, 1:2] * pointer + moves[:, 2:] * forward

    def advance(self, position: Tensor, control: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        move = best(control) - 1
        cell = (ops.cast(position, "int32") + move + length) % length
        return ops.cast(cell, position.dtype), cell


class Gaussian:
    """The paper's Eq. 5 and 7: a real position and a sharpness, both set by the controller."""

    controls = 2
    noisy = False

    def bias(self, direction: int) -> list[float]:
        return [float(direction), _START_BIAS / 2]

    def start(self, last: Tensor) -> Tensor:
        zero = ops.zeros_like(last[:, :1])
        return ops.concatenate([zero, zero + _START_BIAS], axis=1)

    def weights(self, pointer: Tensor, last: Tensor, exact: bool) -> Tensor:
        cells = ops.cumsum(ops.ones_like(last), axis=1) - 1
        end = ops.sum(cells * last, axis=1, keepdims=True)
        position, sharpness = pointer[:, :1], pointer[:, 1:]
        if exact:
            nearest = ops.minimum(ops.maximum(ops.round(position), 0.0), end)
            return ops.cast(cells == nearest, last.dtype)
        scores = ops.where(cells <= end, -sharpness * ops.square(cells - position), -1e30)
        return ops.exp(scores - ops.logsumexp(scores, axis=1, keepdims=True))

    def move(self, pointer: Tensor, control: Tensor, last: Tensor, exact: bool) -> Tensor:
        return ops.stack([pointer[:, 0] + control[:, 0], ops.softplus(control[:, 1])], axis=1)

    def advance(self, position: Tensor, control: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        position = position + control[:, 0]
        cell = ops.cast(ops.round(position), "int32")
        return position, ops.minimum(ops.maximum(cell, 0), length - 1)


MODES: dict[str, Addressing] = {"shift": Shift(), "gaussian": Gaussian()}


def best(scores: Tensor) -> Tensor:
    """The index of the first largest score. `ops.argmax` has no form in ONNX."""
    size = scores.shape[-1]
    is_top = ops.cast(scores >= ops.max(scores, axis=-1, keepdims=True), "float32")
    from_the_end = ops.max(is_top * ops.arange(size, 0, -1, dtype="float32"), axis=-1)
    return ops.minimum(size - ops.cast(from_the_end, "int32"), size - 1)


def sharpened(scores: Tensor) -> Tensor:
    """One-hot at the largest score."""
    return one_hot(best(scores), scores.shape[-1], scores.dtype)


def one_hot(indices: Tensor, depth: Tensor, dtype: str) -> Tensor:
    """All zeros for a negative index. Unlike `ops.one_hot`, `depth` may be a tensor."""
    indices = ops.expand_dims(ops.cast(indices, "int32"), -1)
    return ops.cast(ops.equal(indices, ops.arange(depth, dtype="int32")), dtype)
