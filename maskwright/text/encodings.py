"""Telling a text's encoding from its bytes."""

import codecs
import re
from collections.abc import Iterable

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# charset-normalizer tells scripts apart well, but takes French for Baltic. So the Latin pages go by their letters.
_WESTERN = ("àâæçéèêëîïôœùûü", "äöüßé", "áéíóúñüãõâêôçàèìòù", "åäöæøé", "áéíóúýðþæö")
_CENTRAL = ("ąćęłńóśźż", "áäčďéěíĺľňóôŕřšťúůýž", "áéíóöőúüű", "ăâîşţ", "čćđšž")
_LATIN = {
    "cp1252": _WESTERN,
    "cp1250": _CENTRAL,
    "iso8859_2": _CENTRAL,
    "cp1254": ("çğıİöşüâî",),
    "cp1257": ("ąčęėįšųūž", "āčēģīķļņšūž"),
    "mac_roman": _WESTERN,
}
_SIGNS = "“”„‘’«»–—…•·€£°±µ×§©®¿¡\xa0"
_OTHERS = ("cp1251", "koi8_r", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "euc_jp", "gb18030", "big5", "cp949")
_EVIDENCE = 1 << 18  # bytes of lines that are not UTF-8
_NEVER_WESTERN = b"\x81\x8d\x8f\x90\x9d\xff"
_NOT_WESTERN = re.compile(rb"[\x00-\x08%b]|[\x80-\xff]{4}" % _NEVER_WESTERN)
UNDECODED = re.compile("[\udc80-\udcff]")  # what the error handler "maskwright" leaves of such bytes


def marked(head: bytes) -> str | None:
    return next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), None)


def unmarked_utf16(head: bytes) -> str | None:
    """Spaces and line ends give it away in any script, by a zero byte on one side."""
    first, second = head[::2].count(0), head[1::2].count(0)
    if max(first, second) > max(4 * min(first, second), len(head) / 200):
        encoding = "utf-16-be" if first > second else "utf-16-le"
        if (text := head.decode(encoding, "ignore")).count(" ") + text.count("\n") >= len(text) / 200:
            return encoding
    return None


def detect(chunks: Iterable[bytes]) -> str:
    """From runs of whole lines. UTF-8 with damaged lines is still UTF-8."""
    lines = valid = size = 0
    invalid: list[bytes] = []
    for chunk in chunks:
        text = chunk.decode(errors="surrogateescape")
        some = re.split("[\r\n]+", text) if not text.isascii() else []
        lines += max(text.count("\n"), text.count("\r"))
        for line in some:
            if UNDECODED.search(line):
                invalid.append(line.encode(errors="surrogateescape"))
                size += len(line)
            else:
                valid += not line.isascii()
        if size > _EVIDENCE:
            break
    if len(invalid) <= 4 * valid:
        return "utf-8"
    western = not any(map(_NOT_WESTERN.search, invalid))
    if len(invalid) <= lines / 100 and not western:
        return "utf-8"
    evidence = b"\n".join(invalid)
    if not western:
        import charset_normalizer

        pages = [*_LATIN, *_OTHERS]
        best = charset_normalizer.from_bytes(evidence, 16, cp_isolation=pages, preemptive_behaviour=False).best()
        if not best or best.encoding not in _LATIN:
            return best.encoding if best else "utf-8"
    return _latin_page(bytes(byte for byte in evidence if byte > 127))


def _latin_page(high: bytes) -> str:
    """Windows-1252, unless these bytes spell one language far better in another, or are damage to UTF-8."""

    def fit(page: str) -> float:
        text = high.decode(page, "replace")

        def share(letters: str, text: str) -> float:
            return sum(map(text.count, letters + _SIGNS)) / len(text)

        # Capitals count half, since a wrong page turns many small letters into them.
        return max((share(letters, text) + share(letters, text.lower())) / 2 for letters in _LATIN[page])

    best = max(_LATIN, key=fit)
    if len(high) >= 20 and fit(best) > max(0.9, fit("cp1252") + 0.1):
        return best
    return "utf-8" if sum(map(high.count, _NEVER_WESTERN)) > len(high) / 5 else "cp1252"


def _undecodable(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return "\udcff", error.end


codecs.register_error("maskwright", _undecodable)
