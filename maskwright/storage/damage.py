"""What becomes of a damaged line, and of a reader's notices."""

from maskwright.console import say
from maskwright.errors import UserError


class StrictErrors:
    """Prints notices, and stops the command at a damaged line. It is for tables in which no row may be lost."""

    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, message: str) -> None:
        if message not in self.notes:  # A table may be read twice.
            self.notes.append(message)
            say(message)

    def damaged(self, where: str, problem: str, lines: int = 1) -> None:
        """Report damaged lines, which the reader skips if this returns. `problem` ends with its remedy."""
        raise UserError(f"{where}: {problem}.")


class SkippedErrors(StrictErrors):
    """Collects notices and damaged lines without printing. It is for a corpus, or a first look at a table."""

    _SHOWN = 5

    def __init__(self) -> None:
        super().__init__()
        self.places: list[str] = []  # where the first few damaged lines are, and what is wrong
        self.count = 0

    @property
    def wants_places(self) -> bool:
        return len(self.places) < self._SHOWN

    def note(self, message: str) -> None:
        """Keep the first few notices, and the first few warnings."""
        alike = sum(note.startswith("warning") == message.startswith("warning") for note in self.notes)
        if alike < self._SHOWN and message not in self.notes:
            self.notes.append(message)

    def damaged(self, where: str, problem: str, lines: int = 1) -> None:
        self.count += lines
        if self.wants_places:
            self.places.append(f"{where}: {problem}")


class Tally:
    """A count of rows with something in common, which prints as their first lines: `lines 2, 7`."""

    def __init__(self) -> None:
        self.count = 0
        self._places: list[object] = []

    def __bool__(self) -> bool:
        return self.count > 0

    def add(self, line: object) -> None:
        self.count += 1
        self._places += [line] * (self.count <= 5)

    def __str__(self) -> str:
        more = f" and {self.count - 5:,} more" * (self.count > 5)
        return f"line{'s' * (self.count > 1)} {', '.join(map(str, self._places))}{more}"
