"""What was read of a flag's files, what was dropped from them, and which were skipped."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from maskwright.documents.formats import Format
from maskwright.errors import UserError
from maskwright.storage.text_file import guess_warning

MOST_SKIPPED = 1 / 3  # of the files
_A_DOCUMENT = 50_000  # A file of plain text counts as one file for each of this many bytes.
_SHOWN, _SHOWN_LENGTH = 3, 200


@dataclasses.dataclass
class Account:
    """It holds only what JSON can, since it is kept beside the converted text."""

    formats: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)  # counts and samples, by title
    lost: list[list[str]] = dataclasses.field(default_factory=list)  # each skipped file's path and problem
    parts: list[str] = dataclasses.field(default_factory=list)  # the pictures, scripts and styles of documents
    partly_scanned: dict[str, int] = dataclasses.field(default_factory=dict)  # pages, by path
    guessed: dict[str, str] = dataclasses.field(default_factory=dict)  # a first path, by encoding
    texts: float = 0

    def count_text(self, size: int) -> None:
        self.texts += max(1, size / _A_DOCUMENT)

    def count_document(self, path: str, format: Format, answer: dict[str, Any]) -> None:
        own = self.formats.setdefault(
            format.title, {"files": 0, "paragraphs": 0, "lines": 0, "read": [], "dropped": []}
        )
        paragraphs, dropped = answer["paragraphs"], answer["dropped"]
        for name, count in {"files": 1, "paragraphs": len(paragraphs), "lines": len(dropped)}.items():
            own[name] += count
        text, page, _ = max(paragraphs[len(paragraphs) // 2 :][:3], key=lambda one: len(one[0]))
        own["read"] = [*own["read"], [path + f", page {page}" * bool(page), text[:_SHOWN_LENGTH]]][:_SHOWN]
        own["dropped"] = list(dict.fromkeys(own["dropped"] + [one[:_SHOWN_LENGTH] for one in dropped[:2]]))[:_SHOWN]
        if answer["scanned_pages"]:
            self.partly_scanned[path] = answer["scanned_pages"]
        if encoding := answer["guessed_encoding"]:
            self.guessed.setdefault(encoding, path)

    def skip(self, path: str, problem: str, is_loss: bool = True) -> None:
        if is_loss:
            self.lost.append([path, problem])
        else:
            self.parts.append(path)

    def notices(self, flag: str) -> Iterator[str]:
        """Yield what every command says of these files, and then raise a UserError if too many were skipped."""
        documents = sum(own["files"] for own in self.formats.values())
        is_much = len(self.lost) > MOST_SKIPPED * (len(self.lost) + documents + self.texts)
        yield from (f"Skipping {path}: {problem}." for path, problem in self.lost[is_much:])
        if is_much:
            raise UserError(
                f"{flag}: {len(self.lost):,} file(s) cannot be read, which is over {MOST_SKIPPED:.0%} of them. One is "
                f"{': '.join(self.lost[0])}. To go on without them, move them away, or name the others with a glob."
            )
        if self.formats:
            kinds = ", ".join(f"{own['files']:,} {title}" for title, own in self.formats.items())
            paragraphs = sum(own["paragraphs"] for own in self.formats.values())
            yield f"{flag}: {paragraphs:,} paragraph(s) are read from {kinds} file(s)."
        if self.lost:
            yield f"warning: {flag}: {len(self.lost):,} file(s) cannot be read, and are skipped."
        if self.parts:
            names = ", ".join(self.parts[:_SHOWN])
            yield f"{flag}: {len(self.parts):,} picture(s), scripts or styles of pages are skipped, such as {names}."
        for path, pages in self.partly_scanned.items():
            yield f"{path}: {pages:,} page(s) are pictures. If they show text, run OCR on the file."
        yield from (guess_warning(f"{path}, and maybe others", name) for name, path in self.guessed.items())
