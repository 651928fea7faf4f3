"""What is not text in a corpus, and would be learned as if it were: tags, and the other columns of a table."""

import html
import re

from maskwright.console import say

_ATTRIBUTE = r"""\s+[\w:.-]+\s*=\s*(?:"[^"<]*+"|'[^'<]*+'|[^\s"'<>]++)"""
_TAG = re.compile(rf"</?[A-Za-z][\w:.-]*+(?:{_ATTRIBUTE})*+\s*/?>|<[!?][^<>]*+>")
_ENTITY = re.compile(r"&#?\w{1,32};")
# A bare <NAME> is more often a mark for something that was removed.
_SURE_SIGN = re.compile(
    r"</[A-Za-z][\w:.-]*>|<[A-Za-z][\w:.-]*\s+[\w:.-]+=[\"']|<br\s*/?>|&(amp|quot|lt|gt|nbsp|#\d+);"
)
_ID = re.compile(r"[\w.-]*\d[\w.-]*[|,;](?![\s\d])")
_MARKED_UP, _NUMBERED = 0.01, 0.5  # A warning comes above these shares of the documents.


def stripped(documents: list[str]) -> list[str]:
    """Returns the documents without tags and with entities decoded. Those that end up blank are dropped."""
    plain = (_ENTITY.sub(lambda found: html.unescape(found[0]), _TAG.sub(" ", document)) for document in documents)
    return [text for document in plain if (text := " ".join(document.split()))]


def warn_of_markup(documents: list[str], corpus: str) -> None:
    count = len(documents) or 1
    if (share := sum(bool(_SURE_SIGN.search(document)) for document in documents) / count) > _MARKED_UP:
        say(
            f"warning: {share:.0%} of the documents of {corpus} hold markup, which will be learned as text. "
            "--strip_markup leaves it out."
        )
    if (share := sum("\t" in document or bool(_ID.match(document[:80])) for document in documents) / count) > _NUMBERED:
        say(
            f"warning: {share:.0%} of the documents of {corpus} have a tab, or start with an id, which will be learned "
            "as text. To read one column, give its index as --text_column, such as 1, and the --delimiter if it is "
            "not a tab."
        )
