"""How long to measure, and what a measurement is held against."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from rich.progress import Progress

Case = TypeVar("Case")


@dataclass(frozen=True)
class Plan:
    rounds: int
    seconds: float
    progress: Progress

    def rounds_of(self, title: str, cases: Iterable[Case]) -> Iterable[Case]:
        """The cases in turn, round after round, so that a slow spell falls on them all."""
        return self.progress.track(list(cases) * self.rounds, description=title)


@dataclass(frozen=True)
class Finding:
    subject: str
    measured: str
    target: str = ""
    met: bool = True
