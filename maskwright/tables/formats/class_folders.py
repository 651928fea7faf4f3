"""A folder for each class, with a file for each text."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from maskwright.tables.damage import StrictErrors
from maskwright.tables.formats.format import Contents, Fields, Format, as_text
from maskwright.tables.text_file import UNDECODED, TextFile, guess_warning


@dataclasses.dataclass
class ClassFolders(Format):
    """Rows are numbered in the order of the files' paths."""

    files: Sequence[str] = ()
    root: str = ""  # the folder that holds the classes, with its slash
    text_column, flags = "text", ("encoding",)

    def recognized(self) -> bool:
        return True

    def file_of(self, line: int) -> str:
        return self.files[line - 1]

    def read(self, wanted: Mapping[str, str], header: bool, every_field: bool, errors: StrictErrors) -> Contents:
        return ["text", "label", "file"], self._rows(errors)

    def _rows(self, errors: StrictErrors) -> Iterator[Fields]:
        guessed: Counter[str] = Counter()
        for number, path in enumerate(self.files, 1):
            file = TextFile(path, self.reading.encoding)
            guessed.update([file.encoding] * file.is_guessed)
            if UNDECODED.search(text := file.whole()):
                errors.damaged(path, file.undecoded)
                continue
            name = as_text(path.removeprefix(self.root))
            yield number, [text, name.split("/")[0] * ("/" in name), name]
        if guessed:
            errors.note(guess_warning(f"{guessed.total():,} file(s) of {self.path}", ", ".join(guessed)))
