"""HTML, through Resiliparse, which finds a page's main content. It runs no script and fetches nothing."""

import functools
import re

from resiliparse.extract.html2text import extract_plain_text
from resiliparse.parse.html import HTMLTree, NodeType

from maskwright.documents.paragraphs import Contents, Line, joined

_BREAK = "\ufdd0"  # This is no character. It stands for a line break within a paragraph, and any other ends one.
_PADDING = "\x7f"  # This is invisible, so it is left out of paragraphs.
_AROUND = ["body > header", "[role=banner]", ".headerlink", "[class*=breadcrumb]", "[class*=cookie]", "[id*=cookie]"]
_text = functools.partial(extract_plain_text, list_bullets=False, alt_texts=False)


def read(source: str, is_page: bool = True) -> Contents:
    """Return the main content of a page, or else all the text of a fragment."""
    tree = HTMLTree.parse(source)
    if not tree.body:
        return Contents([])
    links = [one.getattr("src", "") for one in tree.body.query_selector_all("img")]
    _mark_breaks(tree)
    kept = whole = _blocks(_text(tree))
    if is_page:
        _keep_lists(tree)
        _keep_lone_characters(tree)
        around = [f"{one}:not(body)" for one in _AROUND]
        kept = _blocks(_text(tree, main_content=True, skip_elements=around)) or whole
    dropped = sorted(set(map(_flat, whole)) - set(map(_flat, kept)) - {""})
    return Contents(joined([Line(line) for line in block.split(_BREAK)] for block in kept), dropped, links)


def _flat(block: str) -> str:
    return " ".join(block.replace(_BREAK, " ").replace(_PADDING, "").split())


def _blocks(text: str) -> list[str]:
    return [block for block in re.split(rf"\n|{_BREAK}[ \t{_PADDING}]*+{_BREAK}", text) if block.strip()]


def _mark_breaks(tree: HTMLTree) -> None:
    for one in tree.body.query_selector_all("br"):
        one.parent.replace_child(tree.create_text_node(_BREAK), one)
    for one in tree.body.query_selector_all("pre:not(pre *)"):
        text = tree.create_text_node(one.text.replace("\n", _BREAK))
        while one.first_child:
            one.remove_child(one.first_child)
        one.append_child(text)


def _keep_lone_characters(tree: HTMLTree) -> None:
    """Pad each character that stands alone in its element, such as "≥". The library would take it for an icon."""
    for element in [tree.body, *tree.body.query_selector_all("*")]:
        for one in element.child_nodes:
            if one.type == NodeType.TEXT and len(lone := one.text.strip()) == 1 and not "\ue000" <= lone <= "\uf8ff":
                one.text = one.text.replace(lone, _PADDING + lone)


def _keep_lists(tree: HTMLTree) -> None:
    """Make plain blocks of the lists that are not mostly links. The library takes any list near the top for a menu."""
    for one in tree.body.query_selector_all("ul"):
        linked = sum(len(link.text.strip()) for link in one.query_selector_all("a"))
        if linked < len("".join(one.text.split())) / 2:
            block = tree.create_element("div")
            for name in one.attrs:
                block[name] = one[name]
            for child in list(one.child_nodes):
                block.append_child(one.remove_child(child))
            one.parent.replace_child(block, one)
