"""What is not text in a corpus, and would be learned as if it were: tags, scripts and ids."""

import html
import re

# Outside a page, a < is often just a sign, so only what is well formed is a tag.
_ATTRIBUTE = r"""\s+[\w:.-]+\s*=\s*(?:"[^"<]*+"|'[^'<]*+'|[^\s"'<>]++)"""
_TAG = re.compile(
    r"(?i:<(script|style)\b(?:(?!</?\1).)*+</\1>)|<(?P<bare>[A-Za-z][\w:.-]*+)>"
    rf"|</?[A-Za-z][\w:.-]*+(?:{_ATTRIBUTE})*+\s*/?>|<[!?][^<>]*+>"
)
_OFTEN_OPEN = re.compile(r"[pbiu]|[bht]r|[ou]l|li|t[dh]|h\d|div|span|em|strong", re.IGNORECASE)
_ENTITY = re.compile(r"&#?\w{1,32};")
_ID = re.compile(r"\A(?=[\w.-]{0,60}\d)[\w.-]{1,80}+(?:[|\t]|[,;](?![\s\d]))", re.ASCII)


def words_of_page(page: str) -> str:
    """Return the main content of a web page that a table's cell holds."""
    from maskwright.documents.formats import web_page

    return " ".join(one.text for one in web_page.read(page).paragraphs)


def stripped(document: str, keeps_marks: bool) -> str:
    """Return a document without tags and scripts, and with entities decoded.

    With `keeps_marks`, a tag that is never closed and is not HTML's stays, since <NAME> marks a removed name.
    """
    if keeps_marks and "<" not in document and "&" not in document:
        return document

    def hide(tag: re.Match[str]) -> str:
        name = tag["bare"] if keeps_marks and tag[0] != document else None
        return tag[0] if name and name not in closed and not _OFTEN_OPEN.fullmatch(name) else " "

    closed = set(re.findall(r"</([\w:.-]+)", document))
    text = _ENTITY.sub(lambda found: html.unescape(found[0]), _TAG.sub(hide, document))
    return document if keeps_marks and text == document else " ".join(text.split())


def start_with_ids(lines: list[str]) -> bool:
    """Return whether most of the lines start with an id and a delimiter, as in `a17|The text`."""
    return sum(bool(_ID.match(line)) for line in lines) > len(lines) / 2


def without_ids(documents: list[str]) -> list[str]:
    return [text for document in documents if (text := _ID.sub("", document).lstrip())]
