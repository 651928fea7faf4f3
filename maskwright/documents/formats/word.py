"""Word's .docx, through python-docx. Tracked changes count as accepted, and the file has no fixed pages."""

import io
from collections.abc import Iterator
from typing import Any

import docx
from docx.oxml import parse_xml
from docx.oxml.ns import qn

from maskwright.documents.paragraphs import Contents, Line, Unreadable, joined

_PARAGRAPH, _ROW, _TEXT, _BOX = map(qn, ("w:p", "w:tr", "w:t", "w:txbxContent"))
_SIGNS = {qn("w:tab"): " ", qn("w:br"): "\n", qn("w:cr"): "\n", qn("w:noBreakHyphen"): "-"}
# Deleted text, the old place of moved text, and the second copy of a text box, which is there for older programs.
_GONE = {qn("w:del"), qn("w:moveFrom"), "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"}
_HIDDEN, _STYLE = f"{qn('w:rPr')}/{qn('w:vanish')}", f"{qn('w:pPr')}/{qn('w:pStyle')}"


def read(data: bytes) -> Contents:
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise Unreadable("it is encrypted, or an old .doc. Save it as .docx without a password")
    document = docx.Document(io.BytesIO(data))
    related = [one for one in document.part.rels.values() if not one.is_external]

    def parts(*kinds: str) -> list[Any]:
        return [parse_xml(one.target_part.blob) for one in related if one.reltype.rpartition("/")[2] in kinds]

    blocks = [block for part in (document.element.body, *parts("footnotes", "endnotes")) for block in _blocks(part)]
    paragraphs = joined([Line(line) for line in one.split("\n")] for block in blocks for one in block.split("\n\n"))
    if not paragraphs and any(one.reltype.endswith("/image") for one in related):
        raise Unreadable("it holds only pictures. Run OCR on them")
    heads = [block for part in parts("header", "footer") for block in _blocks(part) if block.strip()]
    return Contents(paragraphs, heads)


def _blocks(element: Any) -> Iterator[str]:
    """Yield the paragraphs below an element, except a table of contents. A row of simple cells is one paragraph."""
    for child in element:
        if child.tag == _PARAGRAPH:
            boxes: list[Any] = []
            style = child.find(_STYLE)
            if style is None or not style.get(qn("w:val"), "").upper().startswith("TOC"):
                yield "".join(_runs(child, boxes))
            yield from (block for box in boxes for block in _blocks(box))
        elif child.tag == _ROW:
            cells = [list(filter(str.strip, _blocks([cell]))) for cell in child]
            blocks = [block for cell in cells for block in cell]
            yield from [" ".join(blocks)] if all(len(cell) < 2 for cell in cells) else blocks
        elif child.tag not in _GONE:
            yield from _blocks(child)


def _runs(element: Any, boxes: list[Any]) -> Iterator[str]:
    """Yield the visible text within a paragraph, and collect its text `boxes`."""
    for child in element:
        hidden = child.find(_HIDDEN)
        if child.tag == _BOX:
            boxes.append(child)
        elif child.tag == _TEXT or child.tag in _SIGNS:
            yield _SIGNS.get(child.tag) or child.text or ""
        elif child.tag not in _GONE and (hidden is None or hidden.get(qn("w:val")) in ("0", "false")):
            yield from _runs(child, boxes)
