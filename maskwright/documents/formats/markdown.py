"""Markdown, through markdown-it-py. It becomes HTML, so that the tags within it are read like its own marks."""

import re

from markdown_it import MarkdownIt

from maskwright.documents.formats import web_page
from maskwright.documents.paragraphs import Contents

_FRONT_MATTER = re.compile(r"\A(---|\+\+\+)\r?\n[\w-]+ ?[:=].*?^\1\s*$", re.DOTALL | re.MULTILINE)
_PARSER = MarkdownIt("commonmark", {"breaks": True}).enable(["table", "strikethrough"])


def read(source: str) -> Contents:
    return web_page.read(_PARSER.render(_FRONT_MATTER.sub("", source)), is_page=False)
