"""An article as a file of each format, with all that real ones have around their text. Tests use it too."""

import functools
import html
import io
import pathlib
import re
import textwrap
from collections.abc import Callable
from typing import Any

HEAD = "Journal of Examples, volume 12"


@functools.cache
def font() -> str:
    """Register a font that has Greek and mathematical signs, and return its name."""
    import matplotlib
    from reportlab.pdfbase import pdfmetrics, ttfonts

    pdfmetrics.registerFont(
        ttfonts.TTFont("DejaVu", pathlib.Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"))
    )
    return "DejaVu"


def as_pdf(paragraphs: list[str], **options: Any) -> bytes:
    """Two justified and hyphenated columns, with a running head and a page number. An indent starts a paragraph."""
    from reportlab import platypus
    from reportlab.lib.styles import ParagraphStyle

    def decorate(canvas: Any, document: Any) -> None:
        canvas.setFont(font(), 8)
        canvas.drawString(50, 800, HEAD)
        canvas.drawCentredString(297, 30, f"Page {document.page}")

    def breakable(text: str) -> str:
        return re.sub(r"(?<![^ ])([a-z]{4})([a-z]{4,})(?![^ ])", "\\1\xad\\2", html.escape(text))

    style = ParagraphStyle("body", fontName=font(), fontSize=9, leading=11, alignment=4, firstLineIndent=12)
    style.embeddedHyphenation = 1
    page = platypus.PageTemplate(frames=[platypus.Frame(left, 55, 250, 725) for left in (44, 301)], onPage=decorate)
    document = platypus.BaseDocTemplate(file := io.BytesIO(), pageTemplates=[page], invariant=True, **options)
    document.build([platypus.Paragraph(breakable(one), style) for one in paragraphs])
    return file.getvalue()


def as_docx(paragraphs: list[str]) -> bytes:
    import docx

    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = HEAD
    for one in paragraphs:
        paragraph = document.add_paragraph(one[:25])  # Word cuts a paragraph into runs, even within a word.
        paragraph.add_run(one[25:]).italic = True
    document.save(file := io.BytesIO())
    return file.getvalue()


def as_html(paragraphs: list[str]) -> bytes:
    links = "".join(f'<li><a href="/{name}">{name}</a></li>' for name in ("Home", "Issues", "Submit", "About"))
    body = "\n".join(
        f"<p>{textwrap.fill(html.escape(one), break_on_hyphens=False, break_long_words=False)}</p>"
        for one in paragraphs
    )
    return (
        f'<!doctype html><html><head><meta charset="utf-8"><title>{HEAD}</title><style>p {{ margin: 0 }}</style>'
        f'<script>\nvar tracker = "visit";\n</script></head><body><header>{HEAD}</header><div class="menu"><ul>{links}'
        f'</ul></div><div class="text">{body}</div><footer>All rights reserved.</footer></body></html>'
    ).encode()


def as_markdown(paragraphs: list[str]) -> bytes:
    escaped = (re.sub(r"([\\`*_\[\]<>#&~|+])", r"\\\1", one) for one in paragraphs)
    body = "\n\n".join(textwrap.fill(one, 80, break_long_words=False) for one in escaped)
    return f"---\njournal: {HEAD}\n---\n\n{body}\n".encode()


PRINTERS: dict[str, Callable[[list[str]], bytes]] = {
    "pdf": as_pdf,
    "docx": as_docx,
    "html": as_html,
    "md": as_markdown,
}
