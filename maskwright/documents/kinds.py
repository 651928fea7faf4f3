"""Which files are documents, and which hold no text that can be read."""

import posixpath
import re
from collections.abc import Sequence

from maskwright import storage
from maskwright.documents.formats import FORMATS, HTML, PDF, Format
from maskwright.storage.text_file import HEAD, TABLE_SUFFIXES, decompressed, suffix

PICTURE = "it is a picture. If it shows text, run OCR on it"
PAGE_PART = "it is a script, a style or another part of a web page"
_OTHER = "its format is not read. Save it as PDF, .docx or text, or a table as .xlsx without a password"
_REASONS = {
    PICTURE: r"\.(png|jpe?g|gif|tiff?|bmp|webp|avif|heic|svg|ico|eps|emf|wmf)",
    _OTHER: r"\.(docm?|dot[xm]|ppt[xm]?|xls|od[tpsg]|rtf|epub|pages|djvu|mp[34]|wav|mov|avi|woff2?|[ot]tf|eot)",
}
_STARTS = {
    PICTURE: rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*",
    _OTHER: rb"\xd0\xcf\x11\xe0|\{\\rtf",
}
_OF_A_PAGE = (".js", ".mjs", ".css", ".map")
# A page's first line may be long, so a script that ends on a later line than it began on shows it too.
_PAGE_SIGN = re.compile(r"<html[\s>]|</(head|body)>|(?m:^)((?!<script|<style).)*</(script|style)>", re.IGNORECASE)


def is_page(start: str) -> bool:
    """Return whether a text that starts like this is a web page."""
    return start.lstrip("\ufeff \t\r\n").startswith("<") and bool(_PAGE_SIGN.search(start))


def by_name(path: str) -> Format | str | None:
    """Return what `kind_of` does, as far as a file's name tells."""
    ending = suffix(path)
    formats = (one for one in FORMATS if ending in one.suffixes)
    reasons = (reason for reason, endings in _REASONS.items() if re.fullmatch(endings, ending))
    return next(formats, None) or next(reasons, None)


def kind_of(path: str, as_it_is: bool = False) -> Format | str | None:
    """Return a document's format, the reason why a file cannot be read, or None for plain text and tables.

    With `as_it_is`, HTML and Markdown are plain text.
    """
    if not (kind := by_name(path)) and suffix(path) not in (*TABLE_SUFFIXES, ".xlsm"):
        with decompressed(path) as file:
            start = file.read(HEAD)
        reason = next((reason for reason, mark in _STARTS.items() if re.match(mark, start)), None)
        kind = PDF if start.startswith(b"%PDF-") else HTML if is_page(start.decode(errors="ignore")) else reason
    return None if as_it_is and isinstance(kind, Format) and kind.is_text else kind


def parts_of_pages(paths: Sequence[str]) -> set[str]:
    """Return the scripts and styles of the web pages among these files, and all that a browser saved with them."""
    saved = {f"{posixpath.splitext(path)[0]}_files" for path in paths if suffix(path) in HTML.suffixes}
    return {path for path in paths if posixpath.dirname(path) in saved or (saved and suffix(path) in _OF_A_PAGE)}


def is_lock(path: str) -> bool:
    """Return whether this is the file that Word keeps beside a document while it is open."""
    return posixpath.basename(path).startswith("~$") and storage.size(path) < 1024
