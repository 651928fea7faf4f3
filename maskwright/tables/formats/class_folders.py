"""A folder with a file for each text, which may have a folder for each class."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from maskwright.documents.extraction import Extraction
from maskwright.documents.paragraphs import Paragraph
from maskwright.storage.damage import StrictErrors
from maskwright.storage.text_file import UNDECODED, TextFile, guess_warning
from maskwright.tables.formats.format import Contents, Fields, Format, as_text


@dataclasses.dataclass
class ClassFolders(Format):
    """Rows are numbered in the order of the files' paths."""

    files: Sequence[str] = ()
    root: str = ""  # the folder that holds the classes, with its slash
    extraction: Extraction | None = None  # of those files that are documents
    text_column, flags = "text", ("encoding",)

    def recognized(self) -> bool:
        return True

    def file_of(self, line: int) -> str | None:
        return self.files[line - 1]

    @property
    def origins(self) -> tuple[str, ...]:
        return ("file",) * bool(self.extraction)

    def read(self, wanted: Mapping[str, str], header: bool, every_field: bool, errors: StrictErrors) -> Contents:
        return ["text", "label", "file"], self._rows(errors)

    def _rows(self, errors: StrictErrors) -> Iterator[Fields]:
        for number, path, paragraphs in self._paragraphs(errors):
            name = as_text(path.removeprefix(self.root))
            yield number, ["\n\n".join(one.text for one in paragraphs), name.split("/")[0] * ("/" in name), name]

    def _paragraphs(self, errors: StrictErrors) -> Iterator[tuple[int, str, list[Paragraph]]]:
        """Yield each file's number, path and paragraphs. Plain text is one paragraph."""
        guessed: Counter[str] = Counter()
        for number, path in enumerate(self.files, 1):
            if paragraphs := self.extraction and self.extraction.paragraphs(path):
                yield number, path, paragraphs
                continue
            file = TextFile(path, self.reading.encoding)
            guessed.update([file.encoding] * file.is_guessed)
            if UNDECODED.search(text := file.whole()):
                errors.damaged(path, file.undecoded)
                continue
            yield number, path, [Paragraph(text)]
        if guessed:
            errors.note(guess_warning(f"{guessed.total():,} file(s) of {self.path}", ", ".join(guessed)))


class Paragraphs(ClassFolders):
    """A row for each paragraph, with its file and its page."""

    @property
    def origins(self) -> tuple[str, ...]:
        return "text", "file", "page"

    def file_of(self, line: int) -> None:
        """Its rows are numbered through."""

    def read(self, wanted: Mapping[str, str], header: bool, every_field: bool, errors: StrictErrors) -> Contents:
        rows = (
            [one.text, as_text(path.removeprefix(self.root)), as_text(one.page)]
            for _, path, paragraphs in self._paragraphs(errors)
            for one in paragraphs
        )
        return ["text", "file", "page"], enumerate(rows, 1)
