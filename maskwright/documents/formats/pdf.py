"""PDF, through PDFium, which gives characters and their places. `layout` makes paragraphs of them."""

import ctypes
import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterator

import pypdfium2
from pypdfium2 import raw

from maskwright.documents import layout
from maskwright.documents.paragraphs import Contents, Unreadable, joined

_BREAKING_HYPHEN = "\x02"  # PDFium's mark for a hyphen at a line's end, after which it gives no line break
_WORD = re.compile(rf"[^\s{_BREAKING_HYPHEN}]+{_BREAKING_HYPHEN}?")
_UNMAPPED = re.compile("[\x00\x01\x03-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_FEW_WORDS = 25  # Less is a label or a stamp: on a page that is a picture, or running across a page's other text.
_MOST_SCANNED, _MOST_UNMAPPED = 0.9, 0.2  # shares of the pages, and of the characters


def read(data: bytes) -> Contents:
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable("it is encrypted. Save a copy without its password") from None
        raise
    pages, scanned = [], 0
    for number, page in enumerate(document, 1):
        flows, (left, bottom, right, top) = _by_direction(page), page.get_bbox()
        for at, (turns, words) in enumerate(sorted(flows.items(), key=lambda flow: -len(flow[1]))):
            if not at or len(words) >= _FEW_WORDS:
                edges = sorted(-((-1j) ** turns * one).imag for one in (complex(left, top), complex(right, bottom)))
                pages.append(layout.Page(number, layout.lines(words), *edges))
        scanned += sum(map(len, flows.values())) < _FEW_WORDS and _is_a_picture(page)
        page.close()
    if scanned > _MOST_SCANNED * len(document):
        raise Unreadable("its pages are scanned pictures. Run OCR on it")
    text = "".join(line.text for page in pages for line in page.lines)
    if len(_UNMAPPED.findall(text)) > _MOST_UNMAPPED * len(text):
        raise Unreadable("its fonts do not say which letters they draw. Run OCR on it")
    dropped = layout.remove_running_heads(pages)
    return Contents(joined(layout.paragraphs(pages)), dropped, scanned_pages=scanned)


def _is_a_picture(page: pypdfium2.PdfPage) -> bool:
    boxes = (one.get_bounds() for one in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    return sum((right - left) * (top - bottom) for left, bottom, right, top in boxes) > math.prod(page.get_size()) / 4


def _by_direction(page: pypdfium2.PdfPage) -> dict[int, list[layout.Box]]:
    """Return a page's words in the order of the file, by their quarter turns. Slanted ones are a watermark."""
    found = defaultdict(list)
    for turns, word in _words(page.get_textpage()):
        if abs(turns - round(turns)) < 0.2:
            found[round(turns) % 4].append(word)
    return found


def _words(page: pypdfium2.PdfTextPage) -> Iterator[tuple[float, layout.Box]]:
    """Yield each word's direction in quarter turns, and its place as seen by one who reads it."""
    handle, matrix, ends = page.raw, raw.FS_MATRIX(), (raw.FS_RECTF(), raw.FS_RECTF())
    x, y = ctypes.c_double(), ctypes.c_double()
    codes = (raw.FPDFText_GetUnicode(handle, at) for at in range(page.count_chars()))
    for word in _WORD.finditer("".join(chr(min(code, sys.maxunicode)) for code in codes)):
        raw.FPDFText_GetMatrix(handle, first := word.start(), matrix)
        raw.FPDFText_GetCharOrigin(handle, first, x, y)
        raw.FPDFText_GetLooseCharBox(handle, first, ends[0])
        raw.FPDFText_GetLooseCharBox(handle, word.end() - 1, ends[1])
        turns = math.atan2(matrix.b, matrix.a) / (math.pi / 2)
        back = (-1j) ** round(turns)
        corners = [back * complex(*one) for end in ends for one in ((end.left, end.top), (end.right, end.bottom))]
        size = abs(raw.FPDFText_GetFontSize(handle, first)) * math.hypot(matrix.c, matrix.d)
        height = abs(corners[0].imag - corners[1].imag)
        across = [corner.real for corner in corners]
        # PDFium gives a character beyond 16 bits in two halves.
        text = word[0].replace(_BREAKING_HYPHEN, "-").encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        size = size if size > height / 4 else height  # A bitmap font declares no true size.
        yield turns, layout.Box(text, min(across), max(across), -(back * complex(x.value, y.value)).imag, size or 1)
