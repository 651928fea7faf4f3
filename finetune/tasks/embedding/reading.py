"""Queries with their documents, from a table or a BEIR folder, and pairs with a score."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from finetune.batching.encoder import RowEncoder
from finetune.batching.rows import Rows
from finetune.data.cells import structured
from finetune.data.examples import Example, Examples, Splits, Tables, column_among, column_names, read_tables
from finetune.data.settings import DataSettings
from finetune.inference.whole_texts import Vectors
from finetune.tasks.regression import NumberReader
from finetune.tasks.task import BySplit, Reader
from maskwright import storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.tables.formats.format import Nested, as_text
from maskwright.tables.headers import has_header
from maskwright.tables.sources import open_tables
from maskwright.tables.table import Table

_QUERIES = ("query", "anchor", "question", "sentence1", "sentence_a", "text1", "text_a", "text")
_POSITIVES = ("positive", "pos", "positives")
_OTHERS = ("document", "passage", "answer", "context", "sentence2", "sentence_b", "text2", "text_b", "text_pair")
_SCORES = ("score", "label", "similarity", "similarity_score", "relatedness_score", "relevance", "is_duplicate")
_NEGATIVE = re.compile(r"(hard[_ ]?)?neg(atives?)?([_ ]?\d+)?", re.IGNORECASE)
JUDGED = ["documents"]  # the label columns of examples whose cell is `Judged`


class Judged(NamedTuple):
    """What is known of one query. In a table, a document's id is its text."""

    gains: dict[str, float]  # of the relevant documents, by id
    wrong: list[str]
    own_id: str | None = None  # A document with this id is the query itself.


class QueryReader(Reader):
    """It reads both kinds of examples, and parses those whose target is `Judged`."""

    def read(
        self, tables: Tables, columns: dict[str, str], settings: DataSettings, names: Sequence[str]
    ) -> tuple[Splits, dict[str, Any]]:
        if settings.beir_dir:
            return _of_beir(tables, settings), {}
        first = next(iter(tables.values()))[0]
        columns = columns | _columns(first, columns, settings)
        kind = "scored pairs" if "label_column" in columns else "queries and documents"
        say(f"{first.path} is read as {kind}: " + ", ".join(f"--{flag}={value}" for flag, value in columns.items()))
        if "label_column" in columns:
            return read_tables(tables, columns, settings)[0], {}
        each = {name: [_of_table(table, columns, settings) for table in own] for name, own in tables.items()}
        return {name: _merged(Examples.joined(parts)) for name, parts in each.items()}, {}

    def parse(self, splits: Splits, names: list[str] | None, settings: DataSettings) -> tuple[Vectors, BySplit]:
        return Vectors([]), {name: np.fromiter(map(judged, split.rows), object) for name, split in splits.items()}

    def rows(self, encoder: RowEncoder, texts: Sequence[Any]) -> Rows:
        return encoder.prompted(texts, "query")


class PairReader(NumberReader):
    def suits(self, examples: Examples) -> bool:
        return examples.label_columns != JUDGED

    def parse(self, splits: Splits, names: list[str] | None, settings: DataSettings) -> tuple[Vectors, BySplit]:
        return Vectors([]), super().parse(splits, None, settings)[1]

    def rows(self, encoder: RowEncoder, texts: Sequence[Any]) -> Rows:
        """There is a row for each half of a pair."""
        rows = encoder.prompted([part for pair in texts for part in pair])
        return dataclasses.replace(rows, examples=rows.examples // 2)


def judged(row: Example) -> Judged:
    return Judged(*json.loads(row.cells[0]))


def document_text(examples: Examples, document: str) -> str:
    return document if examples.documents is None else examples.documents.get(document, "")


def _columns(table: Table, given: dict[str, str], settings: DataSettings) -> dict[str, str]:
    def column(flag: str, usual: Sequence[str]) -> str | None:
        return getattr(settings, flag) or given.get(flag) or column_among(table, usual)

    first, second = column("text_column", _QUERIES), column("text_pair_column", _POSITIVES + _OTHERS)
    if not first or not second:
        raise UserError(
            f"{table.path} needs two texts in each row, such as a query and a positive. Name their columns with "
            "--text_column and --text_pair_column. For raw text, use `pretrain.run --objective=contrastive`."
        )
    is_right = second in _POSITIVES or settings.negative_column or any(map(_NEGATIVE.fullmatch, column_names(table)))
    found = {"text_column": first, "text_pair_column": second}
    if not (score := column("label_column", () if is_right else _SCORES)):
        if unread := column_among(table, _SCORES):
            say(f"Every {second} is taken for a right document. For scored pairs, give --label_column={unread}.")
        return found
    if settings.negative_column:
        raise UserError("Pairs have either a score in --label_column or a --negative_column. Drop one.")
    return found | {"label_column": score}


def _of_table(table: Table, columns: dict[str, str], settings: DataSettings) -> Examples:
    """An example for each row. A cell may hold one document or a list of them."""
    wanted = dict(columns)
    negatives = settings.negative_column or ",".join(filter(_NEGATIVE.fullmatch, column_names(table)))
    wanted |= {"negative_column": negatives} if negatives else {}
    wanted |= {"group_column": settings.group_column} if settings.group_column else {}
    if negatives and not settings.negative_column:
        say(f"{table.path} has wrong documents too: --negative_column={negatives}")
    rows, selection = [], table.select(wanted, has_header(table, wanted, likely=True))
    at = {"positive" if flag == "text_pair_column" else flag: own for flag, own in selection.at.items()}
    for row in dataclasses.replace(selection, at=at):
        right, wrong = (
            [text for column in at.get(flag, ()) for text in _texts(row.fields[column])]
            for flag in ("positive", "negative_column")
        )
        cell = json.dumps(Judged(dict.fromkeys(right, 1), wrong)) if right else ""
        rows.append(Example.of(table, row, row.text("text_column"), [cell]))
    if not rows:
        raise UserError(f"{table.path} has no rows. Give a query and its document in each.")
    return Examples(table.path, JUDGED, rows)


def _texts(cell: str) -> list[str]:
    found: Any = (
        structured(cell.strip()) if isinstance(cell, Nested) or cell.lstrip()[:2] in ('["', "['", "[]") else None
    )
    return [text for one in (found if isinstance(found, list) else [cell]) if (text := as_text(one).strip())]


def _merged(examples: Examples) -> Examples:
    """One example for all rows of a query, since its other right documents would otherwise count as wrong."""
    rows: dict[object, tuple[Example, Judged]] = {}
    for at, row in enumerate(examples.rows):
        is_whole = row.cells[0] and row.text
        _, known = rows.setdefault(row.text if is_whole else at, (row, Judged({}, [])))
        if row.cells[0]:
            known.gains.update((own := judged(row)).gains)
            known.wrong.extend(own.wrong)
    if len(rows) < len(examples):
        say(f"The {len(examples):,} rows of {examples.path} have {len(rows):,} queries, each with all its documents.")
    return dataclasses.replace(examples, rows=[_judged_as(row, known) for row, known in rows.values()])


def _judged_as(row: Example, known: Judged) -> Example:
    wrong = [one for one in dict.fromkeys(known.wrong) if one not in known.gains]
    return dataclasses.replace(row, cells=[json.dumps(known._replace(wrong=wrong)) if known.gains else ""])


def _of_beir(tables: Tables, settings: DataSettings) -> Splits:
    """The queries of a BEIR folder, with the judgements that these tables hold."""
    queries, documents = (_by_id(name, settings) for name in ("queries", "corpus"))
    splits = {}
    for name, own in tables.items():
        found: dict[str, tuple[Example, Judged]] = {}
        for table in own:
            for row in table.select({"query": "0", "document": "1", "score": "2"}, header=False):
                (query,), (document,), (score,) = map(row.cells, row.at)
                if not re.fullmatch(r"-?\d+(\.\d+)?", score) and row.line == 1:
                    continue  # the header
                if not re.fullmatch(r"-?\d+(\.\d+)?", score) or query not in queries:
                    raise UserError(
                        f"{table.path}, line {row.line}: this needs the id of one of the queries, a document's id and "
                        "a number. Correct it."
                    )
                example = Example(queries[query], [""], "", row.line, table.path * (len(own) > 1))
                _, known = found.setdefault(query, (example, Judged({}, [], query)))
                known.gains.update({document: float(score)}) if float(score) > 0 else known.wrong.append(document)
        rows = [_judged_as(row, known) for row, known in found.values() if known.gains]
        if not rows:
            raise UserError(f"{own[0].path} names no relevant document. Give a query's id, a document's and a score.")
        if len(rows) < len(found):
            say(f"{own[0].path}: {len(found) - len(rows):,} queries have no relevant document, and are skipped.")
        if absent := sum(one not in documents for _, known in found.values() for one in known.gains):
            say(f"warning: {own[0].path}: {absent:,} relevant document(s) are not in the corpus, and count as missed.")
        splits[name] = Examples(own[0].path, JUDGED, rows, documents=documents)
    return splits


def _by_id(name: str, settings: DataSettings) -> dict[str, str]:
    """The texts of a BEIR folder's queries or corpus. A document's title comes before its text."""
    found: dict[str, str] = {}
    with contextlib.ExitStack() as keep:
        path = storage.join(settings.beir_dir or "", f"{name}.jsonl")
        (table,) = open_tables(path, "beir_dir", settings, keep, documents=False)
        columns = {"id": column_among(table, ("_id", "id")) or "_id", "text_column": "text"}
        columns |= {"title": title} if (title := column_among(table, ["title"] * (name == "corpus"))) else {}
        for row in table.select(columns):
            text = f"{row.text('title')} {row.text('text_column')}".strip()
            if found.setdefault(row.text("id"), text) != text:
                raise UserError(f"{path}, line {row.line}: another text already has this id. Give each its own.")
    return found
