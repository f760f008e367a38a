"""A record of what was inferred while a job was planned, and why."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Choice(NamedTuple):
    subject: str
    value: str
    reason: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.value} ({self.reason})"


@dataclass
class Choices:
    made: list[Choice] = field(default_factory=list)
    """`--dry-run` prints these."""
    notes: list[str] = field(default_factory=list)
    """Every run prints these."""
    warnings: list[str] = field(default_factory=list)
    open_questions: list[str] = field(default_factory=list)
    """Guesses that would give wrong numbers if they are wrong. Each refuses the job, and names its remedy."""
    readings: list[str] = field(default_factory=list)
    """Inferred ways of reading the labels that change the results. A resume must infer the same ones."""

    def add(self, subject: str, value: object, reason: str, *, announce: bool = False) -> None:
        """`announce` makes it a note too, for a choice that a user may not expect."""
        choice = Choice(subject, str(value), reason)
        if choice not in self.made:
            self.made.append(choice)
            if announce:
                self.notes.append(str(choice))

    def extend(self, other: "Choices") -> None:
        self.made += other.made
        self.notes += other.notes
        self.warnings += other.warnings
        self.open_questions += other.open_questions
        self.readings += other.readings
