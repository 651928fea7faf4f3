"""A folder for each class, with a file for each text."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence

from maskwright.errors import UserError
from maskwright.tables.damage import StrictErrors
from maskwright.tables.formats.format import Fields, OwnColumns, as_text
from maskwright.tables.text_file import LONGEST_RECORD, UNDECODED, TextFile

NAMES = ["text", "label", "file"]


@dataclasses.dataclass
class ClassFolders(OwnColumns):
    """Rows are numbered in the order of the files' paths."""

    files: Sequence[str] = ()
    root: str = ""  # of the folder that holds the classes, with its slash
    names, flags = NAMES, ("encoding",)

    def recognized(self) -> bool:
        return True

    def file_of(self, line: int) -> str:
        return self.files[line - 1]

    def _rows(self, errors: StrictErrors) -> Iterator[Fields]:
        guessed: Counter[str] = Counter()
        for number, path in enumerate(self.files, 1):
            file = TextFile(path, self.reading.encoding)
            if (text := file.whole(LONGEST_RECORD)) is None:
                raise UserError(f"{path} is over {LONGEST_RECORD:,} characters. Split it.")
            guessed.update([file.encoding] * bool(file.note))
            if UNDECODED.search(text):
                errors.damaged(path, file.undecoded)
                continue
            name = as_text(path.removeprefix(self.root))
            yield number, [text, name.split("/")[0] * ("/" in name), name]
        if guessed:
            errors.note(
                f"{guessed.total():,} file(s) of {self.path} are not UTF-8, and are read as {', '.join(guessed)}. "
                "If that is wrong, give --encoding."
            )
