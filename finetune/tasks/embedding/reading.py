"""Queries with their documents, from a table or a BEIR folder, and pairs with a score."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from finetune.batching.encoder import RowEncoder
from finetune.batching.rows import Rows
from finetune.data.cells import structured
from finetune.data.columns import is_prose, refuse_other_than_text, unread
from finetune.data.examples import Example, Examples, Splits, Tables, column_among, column_names, label_in, read_tables
from finetune.data.settings import DataSettings
from finetune.data.unlabelled import means_none
from finetune.inference.whole_texts import Vectors
from finetune.tasks.regression import NumberReader
from finetune.tasks.task import BySplit, Reader
from maskwright import storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.tables.columns import fold, is_number
from maskwright.tables.formats.format import Nested, as_text
from maskwright.tables.headers import has_header
from maskwright.tables.sources import open_tables
from maskwright.tables.table import Table

_QUERIES = ("query", "anchor", "question", "sentence1", "sentence_a", "text1", "text_a", "text")
_OTHERS = ("document", "passage", "answer", "context", "sentence2", "sentence_b", "text2", "text_b", "text_pair")
_SCORES = (
    *("score", "label", "similarity", "similarity_score", "relatedness_score", "relevance", "is_duplicate"),
    *("labels", "relevant", "is_relevant", "is_selected", "has_answer"),
)
_KIND = r"([_ ](ctx|context|passage|doc|document|text)s?)?([_ ]?\d+)?"
_POSITIVE, _NEGATIVE = re.compile(rf"(?i)pos(itives?)?{_KIND}"), re.compile(rf"(?i)(hard[_ ]?)?neg(atives?)?{_KIND}")
_BODIES = ("text", "content", "contents", "body", "passage", "passage text", "document", "context")
_ID_NAME = re.compile(r"(.* )?[qpd]?(id|idx|index)\d?|.*(doc|query|pair)id|unnamed.*")
_MOST_VERDICTS = 5  # A column with more values than this, which are not numbers, is taken to judge nothing.
_JUDGEMENT = {"query": "quer|qid|topic", "document": "corpus|doc|pid|passage", "score": "score|rel|label|grade"}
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
            scored = read_tables(tables, columns, settings)[0]
            if not settings.label_column and any(one.class_names for one in scored.values()):
                raise UserError(
                    f"{first.path} declares its labels to be classes, whose numbers may not grow with likeness. If "
                    f"they do, give --label_column={columns['label_column']}. Otherwise, add a column of scores."
                )
            return scored, {}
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

    names, first = column_names(table), column("text_column", _QUERIES)
    positives = ",".join(filter(_POSITIVE.fullmatch, names))
    second = column("text_pair_column", ()) or positives or column_among(table, _OTHERS)
    if not first or not second or second == "none":
        table.select({})  # An empty or damaged file has a message of its own.
        raise UserError(
            f"{table.path} needs two texts in each row, such as a query and a positive. Name their columns with "
            "--text_column and --text_pair_column. For raw text, use `pretrain.run --objective=contrastive`."
        )
    is_right = second == positives or settings.negative_column or any(map(_NEGATIVE.fullmatch, names))
    found = {"text_column": first, "text_pair_column": second}
    if (score := column("label_column", () if is_right else _SCORES)) in (None, "none"):
        return found
    if settings.negative_column:
        raise UserError("Pairs have either a score in --label_column or a --negative_column. Drop one.")
    return found | {"label_column": str(score)}


def _of_table(table: Table, columns: dict[str, str], settings: DataSettings) -> Examples:
    """Return an example for each row. A cell may hold one document or a list of them."""
    wanted = dict(columns)
    negatives = settings.negative_column or ",".join(filter(_NEGATIVE.fullmatch, column_names(table)))
    wanted |= {"negative_column": negatives} if negatives else {}
    wanted |= {"group_column": settings.group_column} if settings.group_column else {}
    if negatives and not settings.negative_column:
        say(f"{table.path} has wrong documents too: --negative_column={negatives}")
    header = has_header(table, wanted, likely=True)
    rows, selection = [], table.select(wanted, header, every_field=table.is_small)
    is_right = bool(negatives) or all(
        _POSITIVE.fullmatch(selection.names[at]) for at in selection.at["text_pair_column"]
    )
    documents: list[tuple[Example, str]] = []
    at = {"positive" if flag == "text_pair_column" else flag: own for flag, own in selection.at.items()}
    for row in dataclasses.replace(selection, at=at):
        try:
            right, wrong = (
                [
                    text
                    for column in at.get(flag, ())
                    for text in _texts(row.fields[column], is_right or settings.label_column == "none")
                    if not means_none(text, settings)
                ]
                for flag in ("positive", "negative_column")
            )
        except ValueError as problem:
            raise UserError(f"{table.path}, line {row.line}: {problem}.") from None
        cell = json.dumps(Judged(dict.fromkeys(right, 1), wrong)) if right else ""
        rows.append(Example.of(table, row, row.text("text_column"), [cell]))
        documents += [(rows[-1], text) for text in right + wrong]
    if not rows:
        raise UserError(f"{table.path} has no rows. Give a query and its document in each.")
    refuse_other_than_text(examples := Examples(table.path, JUDGED, rows), documents, "text_pair_column")
    _refuse_unread(table.path, unread(table, wanted, header, None), is_right, settings)
    return examples


def _refuse_unread(path: str, others: dict[str, list[str]], is_right: bool, settings: DataSettings) -> None:
    """Refuse to take every pair for a match while another column may judge it, or may hold its documents.

    `is_right` says that the documents' column is named as the right one, so that only a score's name raises a doubt.
    """
    for name, cells in others.items():
        values = set(map(label_in, cells)) - {""}
        are_ids = _ID_NAME.fullmatch(fold(name)) or (len(values) == len(cells) and all(map(str.isdecimal, values)))
        could_judge = not are_ids and (
            all(map(is_number, values)) or len(values) <= min(_MOST_VERDICTS, len(cells) / 2)
        )
        is_doubtful = fold(name) in map(fold, _SCORES) or (could_judge and not is_right)
        if is_doubtful and len(values) > 1 and not settings.label_column:
            raise UserError(
                f"{path}: the column {name!r} may say how well each pair matches. If it is a score, give "
                f"--label_column={name}. If every pair is a match, give --label_column=none."
            )
        if is_prose(cells) and not (settings.text_pair_column or settings.negative_column):
            raise UserError(
                f"{path} also has text in the column {name!r}. If those are wrong documents, give "
                f"--negative_column={name}. Otherwise, name the column of the right ones as --text_pair_column."
            )


def _texts(value: Any, is_settled: bool) -> Iterator[str]:
    """Yield the documents in a cell: itself, those in each item of a list, or an object's title and text.

    A score within an object raises a ValueError, unless it `is_settled` whether the documents are right.
    """
    if isinstance(value, Nested) or (isinstance(value, str) and re.match(r"""\s*(\[\s*[]{"']|\{\s*["'])""", value)):
        value = value if (inner := structured(value.strip())) is None else inner
    if isinstance(value, dict):
        fields = {fold(str(key)): one for key, one in value.items()}
        if not is_settled and (score := next((key for key in map(fold, _SCORES) if key in fields), None)):
            raise ValueError(
                f"these documents have a {score!r}, so some may be wrong. If all are right, give --label_column=none. "
                "Otherwise, save them in two columns, positive and negative"
            )
        if not (body := next((key for key in _BODIES if key in fields), None)):
            raise ValueError("this document is an object without a `text`. Give it one, or save the words alone")
        texts = list(_texts(fields[body], is_settled))
        titles = title if isinstance(title := fields.get("title"), list) else [title] * len(texts)
        yield from (f"{as_text(title)} {text}".strip() for title, text in zip(titles, texts, strict=False))
    elif isinstance(value, list):
        yield from (text for one in value for text in _texts(one, is_settled))
    elif text := as_text(value).strip():
        yield text


def _merged(examples: Examples) -> Examples:
    """Return one example for all rows of a query, since its other right documents would otherwise count as wrong."""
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
    own_id = None if known.own_id in known.gains else known.own_id  # A relevant document shares its id by chance.
    return dataclasses.replace(row, cells=[json.dumps(Judged(known.gains, wrong, own_id)) if known.gains else ""])


def _of_beir(tables: Tables, settings: DataSettings) -> Splits:
    """Return the queries of a BEIR folder, with the judgements that these tables hold."""
    queries, documents = (_by_id(name, settings) for name in ("queries", "corpus"))
    splits = {}
    for name, own in tables.items():
        found: dict[str, tuple[Example, Judged]] = {}
        for table in own:
            for line, query, document, score in _judgements(table):
                if not re.fullmatch(r"-?\d+(\.\d+)?", score) or query not in queries:
                    raise UserError(
                        f"{table.path}, line {line}: this needs the id of one of the queries, a document's id and "
                        "a number. Correct it."
                    )
                example = Example(queries[query], [""], "", line, table.path * (len(own) > 1))
                _, known = found.setdefault(query, (example, Judged({}, [], query)))
                known.gains.update({document: float(score)}) if float(score) > 0 else known.wrong.append(document)
        rows = [_judged_as(row, known) for row, known in found.values() if known.gains]
        if not rows:
            raise UserError(f"{own[0].path} names no relevant document. Give a query's id, a document's and a score.")
        if len(rows) < len(found):
            say(f"{own[0].path}: {len(found) - len(rows):,} queries have no relevant document, and are skipped.")
        are_there = [bool(documents.get(one)) for _, known in found.values() for one in known.gains]
        if absent := are_there.count(False):
            lack = f"{own[0].path}: {absent:,} of {len(are_there):,} relevant documents have no text in the corpus"
            if 2 * absent > len(are_there):
                raise UserError(f"{lack}. Each line needs a query's id, a document's id from corpus.jsonl and a score.")
            say(f"{lack}. They are not trained on, and count as missed.")
        splits[name] = Examples(own[0].path, JUDGED, rows, documents=documents)
    return splits


def _judgements(table: Table) -> list[tuple[int, str, str, str]]:
    """Return each line's number, query, document and score: as a header names them, or in BEIR's or TREC's order."""
    selection = table.select({"query": "0"}, header=False, every_field=True)
    rows = [(line, own if own[1:] else own[0].split()) for line, own in selection.records]
    names = selection.names if table.format.always_named else []
    if rows and not names and not any(map(is_number, rows[0][1])):
        names = rows.pop(0)[1]
    named = [[at for at, name in enumerate(names) if re.search(one, name.lower())] for one in _JUDGEMENT.values()]
    found = []
    for line, fields in rows:
        cells = [field.strip() for field in fields]
        if all(len(own) == 1 for own in named) and len(cells) == len(names):
            cells = [cells[at] for (at,) in named]
        elif len(cells) == 4 and re.fullmatch(r"Q?0|\d(\.\d)?", cells[1]):
            del cells[1]  # TREC has the round of judging here.
        if len(cells) < 3 or any(cells[3:]):
            raise UserError(
                f"{table.path}, line {line}: this has {len(cells)} fields. Give a query's id, a document's id and a "
                "score, or TREC's four fields, of which the second is 0."
            )
        found.append((line, cells[0], cells[1], cells[2]))
    return found


def _by_id(name: str, settings: DataSettings) -> dict[str, str]:
    """Return the texts of a BEIR folder's queries or corpus. A document's title comes before its text."""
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
