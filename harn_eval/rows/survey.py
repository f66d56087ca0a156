"""What only all the rows together can show, gathered so that neither their order nor their batches matter."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar, cast

from harn_eval.refusal import RefusalError


class Clue:
    """Evidence on one question about the rows. Its `repr` must show all of it: see `Intake.add_distinct`."""

    # Whether its doubt would explain a faulty cell, and so is the better refusal.
    explains_faults = False
    # Whether its doubt begins with a place of its own.
    has_place = False

    def merge(self, other: Self) -> None:
        raise NotImplementedError

    def doubt(self) -> RefusalError | None:
        """The question to ask, once every row has been seen."""
        return None


SomeClue = TypeVar("SomeClue", bound=Clue)


@dataclass
class Survey:
    clues: dict[tuple[Any, Hashable], Clue] = field(default_factory=dict)
    # Where the rows begin.
    place: str = ""

    def clue(self, kind: Callable[..., SomeClue], *subject: Hashable) -> SomeClue:
        """The clue of this kind about this subject, which is made from the subject the first time."""
        if (kind, subject) not in self.clues:
            self.clues[kind, subject] = kind(*subject)
        return cast(SomeClue, self.clues[kind, subject])

    def of_kind(self, kind: type[SomeClue]) -> list[SomeClue]:
        return [clue for clue in self.clues.values() if isinstance(clue, kind)]

    def merge(self, other: "Survey") -> None:
        self.place = self.place or other.place
        for key, clue in other.clues.items():
            if self.clues.setdefault(key, clue) is not clue:
                self.clues[key].merge(clue)

    def check(self, fault: RefusalError | None) -> None:
        """Raise the first of the doubts and the faulty cell."""
        for explains in (True, False):
            for clue in self.clues.values():
                if clue.explains_faults == explains and (doubt := clue.doubt()):
                    raise doubt if clue.has_place else doubt.at(self.place)
            if fault:
                raise fault
