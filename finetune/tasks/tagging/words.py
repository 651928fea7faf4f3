"""From words with their tags to texts with their entities."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from finetune.data.cells import Bounds, offset, trimmed
from finetune.data.examples import Example, Examples
from finetune.data.labels import read_names
from finetune.data.settings import DataSettings
from finetune.data.unlabelled import means_none
from finetune.inference.tags import OUTSIDE, Entity, Scheme, marked
from maskwright.errors import UserError
from maskwright.tables.table import Row, Table
from maskwright.tokenizer.words import is_unspaced

_BEGINS, _GOES_ON = (re.compile(rf"(?i)^(?:{mark})|(?:{mark})$") for mark in ("begin|start|b", "inside|i"))


class Sentence(NamedTuple):
    words: Sequence[str]
    tags: Sequence[str]  # It is empty if the sentence has no label.
    group: str
    line: int
    source: Row | None = None  # if it is one row of a table


def of_sentences(table: Table, given: list[Sentence], settings: DataSettings, declared: list[str] | None) -> Examples:
    """Return a file's examples. `declared` are the names that it gives its numbered tags.

    A sentence in which a word lacks its tag has no label, unless `--unlabelled=keep` takes that word for no entity.
    """
    lines = {tag: one.line for one in reversed(given) for tag in one.tags}  # where each tag first stands
    names = declared or (read_names(settings.label_names) if settings.label_names else [])
    named = {tag: _named(tag.strip(), names, f"{table.path}, line {line}", settings) for tag, line in lines.items()}
    counts = Counter(filter(None, (named[tag] for one in given for tag in one.tags)))
    if fault := _fault(counts):
        line = min(lines[tag] for tag in lines if named[tag] == fault[0])
        raise UserError(
            f"{table.path}, the sentence at line {line}: the tag{f' {fault[0][:30]!r}' * settings.show_text} "
            f"{fault[1]}. Write tags as O, B-DRUG and I-DRUG, or check --label_column."
        )
    scheme, ids = Scheme.of(list(counts)), {tag: at for at, tag in enumerate(counts)}
    letters = Counter(len(unicodedata.normalize("NFC", word.strip())) for one in given for word in one.words)
    spelled = max(letters, default=0) == 1 and letters[0] > letters.total() / 50  # Spaces have rows of their own.
    if letters[0] and not spelled:
        table.errors.note(f"{table.path}: {letters[0]:,} word(s) are blank, and are skipped.")
    rows = []
    for words, tags, group, line, source in given:
        if tags and len(words) != len(tags):
            raise UserError(
                f"{table.path}, line {line}: {len(words):,} word(s) have {len(tags):,} tag(s). Give one for each."
            )
        (text, bounds), own, cell = _joined(words, spelled), [ids.get(named[tag], -1) for tag in tags], ""
        if (max if settings.unlabelled == "keep" else min)(own, default=-1) >= 0:
            found = scheme.entities(scheme.chunks(np.array(own)), bounds)
            entities = [Entity(*trimmed(text, start, end), label) for start, end, label in found if start < end]
            cell = json.dumps([entities, [(start, end) for start, end in bounds if start < end]])
        rows.append(Example(text, [cell], group, line, source=source if table.is_small else None))
    return Examples(table.path, ["entities"], rows)


def _named(tag: str, names: list[str], where: str, settings: DataSettings) -> str:
    """Return the tag that a cell stands for, or "" for none."""
    if tag == "_" or means_none(tag, settings) or re.fullmatch(r"-\d+(\.0)?", tag):
        return ""
    if re.fullmatch(r"\d{1,9}(\.0)?", tag):
        if offset(tag) >= len(names):
            raise UserError(
                f"{where}: the tag {tag} is a number without a name. Correct it, or give --label_names a file with a "
                "tag on each line, in their order."
            )
        tag = names[offset(tag)]
    return OUTSIDE if tag in ("o", "B-O", "I-O") else tag


def _fault(counts: Counter[str]) -> tuple[str, str] | None:
    """Return a tag that does not fit the scheme of a file's other tags, and why. Its count is its number of words."""
    tags, parts = [tag for tag in counts if tag != OUTSIDE], marked(counts)
    if parts:
        typed = any(len(tag) > 1 for tag in parts)
        odd = [tag for tag in tags if tag not in parts or (typed and len(tag) == 1) or re.search(r"\W[BI]-", tag[1:])]
    elif OUTSIDE in counts:  # Bare types are right here, but marks in an unknown form would be learned as types.
        stems = {_GOES_ON.sub("", tag, count=1) for tag in tags if _GOES_ON.search(tag)}
        odd = [tag for tag in tags if _BEGINS.search(tag) and _BEGINS.sub("", tag, count=1) in stems]
    elif len(tags) > max(100, counts.total() / 10):
        return tags[0], f"is one of {len(tags):,}, which are too many to be tags"
    else:
        most = next((tag for tag in tags if counts[tag] > counts.total() / 2), None)
        return (most, "is that of most words, and no word has O") if most else None
    return (odd[0], "is neither O nor a prefix and a type") if odd else None


def _joined(words: Sequence[str], spelled: bool) -> tuple[str, list[Bounds]]:
    """Return the text, and each word's place in it, which is empty for a blank one. Scripts without spaces get none."""
    parts, bounds, end, last = [], [], 0, ""
    for word in words:
        if not word.strip():
            bounds.append((end, end))
            last = last and " "
            continue
        joins = not last or (last != " " if spelled else is_unspaced(last) and is_unspaced(word[0]))
        parts.append(word if joins else " " + word)
        end, last = end + len(parts[-1]), word[-1]
        bounds.append((end - len(word), end))
    return "".join(parts), bounds
