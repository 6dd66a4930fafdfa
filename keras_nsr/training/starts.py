"""Learning from many starts: propose, train, mend, score, and keep the best."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Generic, Literal, NamedTuple, Protocol, Self, TypeAlias, TypeVar

FoundBy: TypeAlias = Literal["gradient descent", "search"]


class Score(Protocol):
    """How good a hardened result is."""

    @property
    def is_final(self) -> bool:
        """Whether it is so good that no more starts are needed."""

    def beats(self, other: Self) -> bool:
        """Whether it should take the place of an earlier one."""


StartT = TypeVar("StartT")
ResultT = TypeVar("ResultT")
ScoreT = TypeVar("ScoreT", bound=Score)


class Best(NamedTuple, Generic[ResultT, ScoreT]):
    """The result that is kept."""

    result: ResultT
    score: ScoreT
    found_by: FoundBy


class Round(NamedTuple, Generic[ScoreT]):
    """What one round did.

    Attributes:
        proposed: How many starts it trained.
        finished: How many of those were not dropped on the way.
        scores: Of each result, with what found it.
    """

    proposed: int
    finished: int
    scores: list[tuple[ScoreT, FoundBy]]


class Starts(ABC, Generic[StartT, ResultT, ScoreT]):
    """Gradient descent from many starts, of which the data picks the winner.

    A subclass says what a start is, and fills in the four steps of `run`. A *start* is soft, and
    can be trained. A *result* is what is made of trained starts: a program, a table or a model.

    Attributes:
        best: The best result so far, after an interrupt too. `None` until one has been scored.
        rounds: The record of each round so far.
    """

    def __init__(self) -> None:
        self.best: Best[ResultT, ScoreT] | None = None
        self.rounds: list[Round[ScoreT]] = []

    def run(self) -> Best[ResultT, ScoreT] | None:
        """Goes on until a result is final, or nothing more is proposed."""
        while not self.is_solved:
            # A round is one start, or many that train side by side.
            starts = self.propose()
            if not starts:
                break
            trained = self.train(starts)
            record: Round[ScoreT] = Round(len(starts), len(trained), scores=[])
            self.rounds.append(record)

            # A low loss does not make a start right, so each is judged in its exact form.
            for result, found_by in self.mend(trained):
                score = self.score(result)
                record.scores.append((score, found_by))
                if self.best is None or score.beats(self.best.score):
                    self.best = Best(result, score, found_by)
                if self.is_solved:
                    break
            self.report()
        return self.best

    @property
    def is_solved(self) -> bool:
        return self.best is not None and self.best.score.is_final

    @property
    def proposed(self) -> int:
        """The starts of all the rounds so far."""
        return sum(record.proposed for record in self.rounds)

    @abstractmethod
    def propose(self) -> Sequence[StartT]:
        """The next round's starts, new or to be trained further. None once the budget is spent."""

    @abstractmethod
    def train(self, starts: Sequence[StartT]) -> Sequence[StartT]:
        """The starts after gradient descent, without those that are not worth going on with."""

    @abstractmethod
    def mend(self, trained: Sequence[StartT]) -> Iterable[tuple[ResultT, FoundBy]]:
        """The results that are worth scoring, as they are or after a search, the likeliest first.

        A result must stay as it is when later starts train. None is asked for after a final one.
        """

    @abstractmethod
    def score(self, result: ResultT) -> ScoreT:
        """Hardens a result, and compares it with the data."""

    def report(self) -> None:  # noqa: B027
        """Shows the progress after each round. By default it shows nothing."""
