"""JSON Lines, or one JSON array, as objects whose values are text."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping

from maskwright.errors import UserError
from maskwright.storage.damage import SkippedErrors, StrictErrors
from maskwright.storage.text_file import TextFile, suffix
from maskwright.tables import columns
from maskwright.tables.formats.format import Contents, Format, as_text

LARGEST_ARRAY = 1 << 28  # An array is parsed whole, so it may have only this many characters.
# Numbers stay as they were spelled, so that `1.10` can be a label.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
Object = dict[str, str]


class JsonLines(Format):
    file: TextFile
    is_text, flags = True, ("encoding",)

    def recognized(self) -> bool:
        named = suffix(self.path) in (".jsonl", ".ndjson", ".json")
        return named or bool(re.match(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:', self.file.head))

    def top(self, count: int, errors: StrictErrors) -> list[list[str]]:
        records = [record for _, record in itertools.islice(objects(self.file, errors), count)]
        keys = list(dict.fromkeys(key for record in records for key in record))
        return [keys, *([record.get(key, "") for key in keys] for record in records)]

    def read(self, wanted: Mapping[str, str], header: bool, every_field: bool, errors: StrictErrors) -> Contents:
        keys: dict[str, str] = {}  # Each key's first spelling is kept under its folded form.
        for _, record in objects(self.file, skipped := SkippedErrors()):
            keys |= {columns.fold(key): key for key in record if columns.fold(key) not in keys}
            if not every_field and all(columns.is_among(value, set(keys)) for value in wanted.values()):
                break
        if skipped.count and not keys:
            raise UserError(f"{skipped.places[0]}.")
        names, records = list(keys.values()), objects(self.file, errors)
        return names, ((line, [columns.value_of(record, key) or "" for key in names]) for line, record in records)


def is_array(file: TextFile) -> bool:
    return bool(re.match(r"\s*\[\s*\{", file.head))


def parse(line: str) -> Object:
    """Return a line's object, or raise a ValueError with the problem and its remedy."""
    try:
        if isinstance(value := _DECODER.decode(line), dict):
            return {as_text(name): as_text(item) for name, item in value.items()}
    except RecursionError:
        raise ValueError("this nests too deeply. Flatten it") from None
    except ValueError:
        pass
    raise ValueError("this is not a JSON object. JSON Lines has one on each line, and no comment or trailing comma")


def objects(file: TextFile, errors: StrictErrors) -> Iterator[tuple[int, Object]]:
    """Yield the file's objects, each with the line that it starts on."""
    for number, text in _items(file) if is_array(file) else enumerate(file.records(), 1):
        try:
            if text.strip() and file.is_decoded(text, number, errors):
                yield number, parse(text.strip())
        except ValueError as problem:
            errors.damaged(f"{file.path}, line {number}", str(problem))


def whole_text(file: TextFile) -> str:
    """Return the text of a file that is one JSON value."""
    return file.whole(LARGEST_ARRAY, "Save it as JSON Lines")


def _items(file: TextFile) -> Iterator[tuple[int, str]]:
    """Yield the text of each item of a JSON array, with the line that it starts on."""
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
