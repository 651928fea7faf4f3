"""Knowing a sentence again, whatever its case, its spacing and its ASCII punctuation, and cutting it out of a text."""

import dataclasses
import itertools
import re
import string
import unicodedata
import zlib
from collections.abc import Callable, Iterator, Set

from maskwright.tokenizer.words import STOPS

END = re.compile(rf"[{STOPS}](?:\s|(?<=[。！？]))")
_IGNORED = (string.punctuation + " \t").encode()
_SHORTEST = 40  # bytes of a sentence's letters and digits; shorter ones recur by chance


def keys(document: str) -> list[int]:
    """Return a hash of the whole text, and then one of each sentence, which is 0 if the sentence is short."""
    each = (
        unicodedata.normalize("NFKC", _by_sentence(document)).casefold().encode().translate(None, _IGNORED).split(b"\n")
    )
    texts = [b"".join(each) or document.encode(), *(one if len(one) >= _SHORTEST else b"" for one in each)]
    return [zlib.crc32(one) << 32 | zlib.adler32(one) if one else 0 for one in texts]


def without(document: str, unwanted: Set[int], is_spared: Callable[[int], bool] = lambda _: False) -> str:
    """Return the document without the sentences that have these keys, or nothing if the whole has one."""
    if unwanted.isdisjoint(own := keys(document)):
        return document
    whole, *each = (key not in unwanted or is_spared(key) for key in own)
    return "".join(itertools.compress(_by_sentence(document).split("\n"), each)).strip() * whole


def _by_sentence(document: str) -> str:
    return END.sub(lambda end: end[0] + "\n", document)


@dataclasses.dataclass(frozen=True)
class Boilerplate:
    """Texts that many documents of a corpus have. One of those documents keeps each."""

    keepers: dict[int, int] = dataclasses.field(default_factory=dict)  # a document's place, by the text's key

    def cut(self, document: str, place: int) -> str:
        if not self.keepers:
            return document
        return without(document, self.keepers.keys(), lambda key: self.keepers[key] == place)

    def sentences(self, document_at: Callable[[int], str]) -> Iterator[str]:
        for key, place in self.keepers.items():
            document = document_at(place)
            yield [document, *_by_sentence(document).split("\n")][keys(document).index(key)].strip()
