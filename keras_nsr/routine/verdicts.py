"""Truth values that may be undecided, because a NaN was compared. They follow Kleene's logic."""

from dataclasses import dataclass

from keras import ops

from keras_nsr._core.numerics import Tensor, nan_where


@dataclass(frozen=True)
class Verdict:
    """Where a condition holds, and where it fails. It is undecided where it does neither.

    Attributes:
        total: Whether it is known to be decided everywhere, as it is on integers.
    """

    holds: Tensor
    fails: Tensor
    total: bool = False

    @staticmethod
    def of_probability(probability: Tensor) -> "Verdict":
        return Verdict(probability > 0.5, probability <= 0.5)

    def __invert__(self) -> "Verdict":
        return Verdict(self.fails, self.holds, self.total)

    def __and__(self, other: "Verdict") -> "Verdict":
        total = self.total and other.total
        return Verdict(self.holds & other.holds, self.fails | other.fails, total)

    def __or__(self, other: "Verdict") -> "Verdict":
        return ~(~self & ~other)

    @property
    def undecided(self) -> Tensor:
        return ~(self.holds | self.fails)

    def to_floats(self, dtype: str) -> Tensor:
        """1 or 0, and NaN where it is undecided."""
        ones = ops.cast(self.holds, dtype)
        return ones if self.total else nan_where(self.undecided, ones)


@dataclass(frozen=True)
class Order:
    """Where one number is at least another, and where it is at most. A NaN is neither."""

    at_least: Tensor
    at_most: Tensor
    total: bool = False

    @staticmethod
    def of(a: Tensor, b: Tensor, total: bool = False) -> "Order":
        """For two tensors of one dtype."""
        return Order(a >= b, a <= b, total)

    def reversed(self) -> "Order":
        return Order(self.at_most, self.at_least, self.total)

    def only_where(self, known: Tensor) -> "Order":
        return Order(self.at_least & known, self.at_most & known)

    def greater(self) -> Verdict:
        return Verdict(self.at_least & ~self.at_most, self.at_most, self.total)

    def verdict(self, relation: str) -> Verdict:
        """For a relation by its name in sympy, such as `"Gt"`."""
        match relation:
            case "Gt":
                return self.greater()
            case "Le":
                return ~self.greater()
            case "Lt":
                return self.reversed().greater()
            case "Ge":
                return ~self.reversed().greater()
            case "Ne":
                return self.verdict("Gt") | self.verdict("Lt")
            case "Eq":
                return ~self.verdict("Ne")
        raise ValueError(f"Not a relation: {relation!r}")
