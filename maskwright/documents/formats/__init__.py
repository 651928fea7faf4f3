"""The formats of documents. Each is one file with a function `read`, and one entry here.

A file is imported only when it is needed, since each brings a library.
"""

from typing import NamedTuple


class Format(NamedTuple):
    title: str
    module: str
    suffixes: tuple[str, ...]
    is_text: bool  # Its `read` takes a string, and not bytes.


PDF = Format("PDF", "pdf", (".pdf",), is_text=False)
HTML = Format("HTML", "web_page", (".html", ".htm", ".xhtml"), is_text=True)
FORMATS = (
    PDF,
    Format("Word", "word", (".docx",), is_text=False),
    HTML,
    Format("Markdown", "markdown", (".md", ".markdown"), is_text=True),
)
