"""JSON Lines, or one JSON array, as objects whose values are text."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from maskwright.errors import UserError
from maskwright.tables import columns
from maskwright.tables.damage import SkippedErrors, StrictErrors
from maskwright.tables.formats.format import Fields, Format, as_text
from maskwright.tables.text_file import UNDECODED, TextFile, suffix

DEEPEST = 200
LARGEST_ARRAY = 1 << 28  # characters; it is parsed whole
# Numbers stay as they were spelled, so that `1.10` can be a label.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
Object = dict[str, str]


class JsonLines(Format):
    file: TextFile
    is_text = always_named = True
    flags = ("encoding",)

    def recognized(self) -> bool:
        named = suffix(self.path) in (".jsonl", ".ndjson", ".json")
        return named or bool(re.match(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:', self.file.head))

    def top(self, count: int, errors: StrictErrors) -> list[list[str]]:
        records = [record for _, record in itertools.islice(objects(self.file, errors), count)]
        keys = list(dict.fromkeys(key for record in records for key in record))
        return [keys, *([record.get(key, "") for key in keys] for record in records)]

    def read(
        self, wanted: Mapping[str, str], header: bool, every_field: bool, errors: StrictErrors
    ) -> tuple[list[str], Iterator[Fields]]:
        keys: dict[str, str] = {}  # by their folded form, as first spelled
        for _, record in objects(self.file, skipped := SkippedErrors()):
            keys |= {columns.fold(key): key for key in record if columns.fold(key) not in keys}
            if not every_field and all(columns.present(value, set(keys)) for value in wanted.values()):
                break
        if skipped.count and not keys:
            raise UserError(f"{skipped.places[0]}.")
        names, records = list(keys.values()), objects(self.file, errors)
        return names, ((line, [columns.value_of(record, key) or "" for key in names]) for line, record in records)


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


def objects(file: TextFile, errors: StrictErrors) -> Iterator[tuple[int, Object]]:
    """Each with the line that it starts on."""
    for number, text in _items(file) if is_array(file) else enumerate(file.records(), 1):
        try:
            if UNDECODED.search(text):
                raise ValueError(file.undecoded)
            record = parse(text.strip()) if text.strip() else None
        except ValueError as problem:
            errors.damaged(f"{file.path}, line {number}", str(problem))
            continue
        if record is not None:
            yield number, record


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


def whole_text(file: TextFile) -> str:
    if (text := file.whole(LARGEST_ARRAY)) is None:
        raise UserError(f"{file.path} is one JSON value of over {LARGEST_ARRAY:,} characters. Save it as JSON Lines.")
    return text


def _items(file: TextFile) -> Iterator[tuple[int, str]]:
    text, between = whole_text(file), re.compile(r"[\s,]*")
    at, counted, line = text.index("[") + 1, 0, 1
    while True:
        start = between.match(text, at).end()  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        if text.startswith("]", start) and not text[start + 1 :].strip():
            return
        try:
            _, at = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError):
            raise UserError(f"{file.path}, line {line}: the JSON array is broken or cut off here. Fix it.") from None
        yield line, text[start:at]
