"""The sequences on which a learned loop may answer, as its training data has decided them."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

LENGTH_CURE = "Train on sequences of several lengths, or with a label after every step."
RANGE_CURE = "Train on sequences that hold such numbers too."


class Span(NamedTuple):
    """The lengths from `first` to `last`, or without end, in strides of `step`."""

    first: int
    last: int | None = None
    step: int = 1

    def __str__(self) -> str:
        if self.first == self.last:
            return str(self.first)
        if self.step == 1:
            return f"{self.first} or more" if self.last is None else f"{self.first} to {self.last}"
        end = "and so on" if self.last is None else f"and so on to {self.last}"
        return f"{self.first}, {self.first + self.step} {end}"


class Bound(NamedTuple):
    """One column of each item is at least `limit`, or if `is_upper` at most that."""

    column: int
    limit: float
    is_upper: bool

    def __str__(self) -> str:
        side = "above" if self.is_upper else "below"
        return f"{side} {self.limit:.15g}"


@dataclass(frozen=True)
class Domain:
    """By default, all sequences.

    Attributes:
        spans: The numbers of items that a sequence may have. Padding does not count.
        bounds: What each of its items must meet.
    """

    spans: tuple[Span, ...] = (Span(1),)
    bounds: tuple[Bound, ...] = ()

    @property
    def limits_lengths(self) -> bool:
        return self.spans != (Span(1),)

    def lengths_in_words(self) -> str:
        return ", or ".join(map(str, self.spans))

    def has_length(self, length: int) -> bool:
        return any(
            first <= length <= (last or length) and (length - first) % step == 0
            for first, last, step in self.spans
        )

    def get_config(self) -> dict[str, list[list[Any]]]:
        return {"spans": list(map(list, self.spans)), "bounds": list(map(list, self.bounds))}

    @classmethod
    def from_config(cls, config: dict[str, list[list[Any]]]) -> Self:
        spans = tuple(Span(*span) for span in config["spans"])
        return cls(spans, tuple(Bound(*bound) for bound in config["bounds"]))
