"""JSON Lines, or one JSON array, as objects whose values are text."""

import json
import re
from collections.abc import Iterator
from typing import Any

from maskwright.errors import UserError
from maskwright.text.encodings import UNDECODED
from maskwright.text.remarks import Remarks
from maskwright.text.text_file import TextFile

DEEPEST = 200
LARGEST_ARRAY = 1 << 28  # characters; it is parsed whole
# Numbers stay as they were spelled, so that `1.10` can be a label.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
_SURROGATE = re.compile("[\ud800-\udfff]")
Object = dict[str, str]


class Nested(str):
    """A list or an object, as JSON text."""


def is_json(file: TextFile, suffix: str) -> bool:
    return suffix in (".jsonl", ".ndjson", ".json") or bool(re.match(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:', file.head))


def is_array(file: TextFile) -> bool:
    return bool(re.match(r"\s*\[\s*\{", file.head))


def parse(line: str) -> Object:
    """Raises a ValueError with the problem and its remedy."""
    try:
        value = _DECODER.decode(line)
    except ValueError:
        value = None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    return _as_object(value)


def objects(file: TextFile, remarks: Remarks) -> Iterator[tuple[int, Object]]:
    """Each with the line that it starts on."""
    for number, text in _items(file) if is_array(file) else enumerate(file.records(), 1):
        try:
            if UNDECODED.search(text):
                raise ValueError(file.undecoded)
            record = parse(text.strip()) if text.strip() else None
        except ValueError as problem:
            remarks.damaged(f"{file.path}, line {number}", str(problem))
            continue
        if record is not None:
            yield number, record


def as_text(value: Any) -> str:
    if isinstance(value, list | dict):
        return Nested(as_text(json.dumps(value, ensure_ascii=False, default=str)))
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    return _SURROGATE.sub("\ufffd", text)  # JSON allows half an emoji


_TOO_DEEP = f"this nests over {DEEPEST} deep. Flatten it"


def _as_object(value: Any) -> Object:
    if not isinstance(value, dict):
        raise ValueError("this is not a JSON object. JSON Lines has one on each line")
    level: list[Any] = [value]
    for _ in range(DEEPEST):
        inside = (item for one in level for item in (one.values() if isinstance(one, dict) else one))
        if not (level := [item for item in inside if isinstance(item, list | dict)]):
            return {as_text(name): as_text(item) for name, item in value.items()}
    raise ValueError(_TOO_DEEP)


def _items(file: TextFile) -> Iterator[tuple[int, str]]:
    parts, size = [], 0
    for part in file.lines(1 << 20):
        parts.append(part)
        if (size := size + len(part)) > LARGEST_ARRAY:
            raise UserError(f"{file.path} is one array of over {LARGEST_ARRAY:,} characters. Save it as JSON Lines.")
    text, between = "".join(parts), re.compile(r"[\s,]*")
    del parts
    at, counted, line = text.index("[") + 1, 0, 1
    while True:
        start = between.match(text, at).end()  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        if text.startswith("]", start) and not text[start + 1 :].strip():
            return
        try:
            _, at = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError):
            raise UserError(f"{file.path}, line {line}: the JSON array is broken or cut off here. Mend it.") from None
        yield line, text[start:at]
