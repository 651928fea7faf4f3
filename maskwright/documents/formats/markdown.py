"""Markdown, through markdown-it-py. It becomes HTML, so that the tags within it are read like its own marks."""

import re

from markdown_it import MarkdownIt

from maskwright.documents.formats import web_page
from maskwright.documents.paragraphs import Contents

_FRONT_MATTER = re.compile(r"\A(---|\+\+\+)[ \t]*[\r\n]+[\w-]+ ?[:=].*?[\r\n]\1[ \t]*(?=[\r\n]|\Z)", re.DOTALL)
_PARSER = MarkdownIt("commonmark", {"breaks": True}).enable(["table", "strikethrough"])


def read(source: str) -> Contents:
    return web_page.read(_PARSER.render(_FRONT_MATTER.sub("", source)), is_page=False)
