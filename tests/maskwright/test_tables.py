import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskwright.errors import UserError
from maskwright.storage.text_file import HEAD, TextFile
from maskwright.tables.settings import Reading
from maskwright.tables.table import Table
from tests import samples

COLUMNS = {"text_column": "text", "label_column": "label"}
EXPECTED = [["café, au lait", "007"], ["NA", "b"]]


def read(path, content=None, columns=COLUMNS, **flags):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [
        [row.text(flag) for flag in columns] for row in Table(str(path), "train_file", Reading(**flags)).select(columns)
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.csv", 'text,label\n"café, au lait",007\nNA,b\n'),
        ("excel.csv", '\ufeffText ,LABEL,,\r\n"café, au lait",007,,\r\n,,,\r\nNA,b,,\r\n'),
        ("windows.csv", "label;text\r\n007;café, au lait\r\nb;NA\r\n".encode("cp1252")),
        ("title.csv", 'My data\n\ntext,label\n"café, au lait",007\nNA,b'),
        ("unicode.txt", "text\tlabel\r\ncafé, au lait\t007\r\nNA\tb\r\n".encode("utf-16")),
        ("quoted.tsv", '"text"\t"label"\n"café, au lait"\t007\nNA\tb\n'),
        ("fenced.csv", "```csv\ntext;label\ncafé, au lait;007\nNA;b\n```\n"),
        ("fenced.json", '```json\n[{"text": "café, au lait", "label": "007"}, {"text": "NA", "label": "b"}]\n```'),
        ("rows.jsonl", '{"text": "café, au lait", "label": "007"}\n\n{"label": "b", "text": "NA", "more": [1]}\n'),
    ],
)
def test_files_as_people_save_them_read_alike(name, content, tmp_path):
    assert read(tmp_path / name, content) == EXPECTED


def test_bare_quotes_in_tsv_join_no_rows(tmp_path):
    rows = [['"Stop, he said', "a"], ['it was 5"', "b"], ["plain", "a"]]
    content = "".join("\t".join(row) + "\n" for row in rows)
    assert read(tmp_path / "bare.tsv", content, {"text_column": "0", "label_column": "1"}) == rows


@given(st.lists(st.text(st.sampled_from('ab ,;"\n\té|')).map(lambda text: f"x{text}y"), min_size=1, max_size=8))
def test_any_text_survives_csv_and_json_lines(tmp_path_factory, texts):
    folder, buffer, rows = tmp_path_factory.mktemp("table"), io.StringIO(), [[text, "a"] for text in texts]
    csv.writer(buffer).writerows([["text", "label"], *rows])
    assert read(folder / "t.csv", buffer.getvalue(), quote='"') == rows
    assert read(folder / "t.jsonl", "\n".join(json.dumps({"text": text, "label": "a"}) for text in texts)) == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "body,label\nx,a\n", r"--text_column=text: .* no such column .*'body', 'label'"),
        ("t.jsonl", '{"body": "x", "label": "a"}\n', "--text_column=text"),
        ("t.csv", "text,label\nx,a\nx, y,a\n", "line 3: 3 fields"),
        ("t.csv", 'text,label\nx,a\n"open,a\ny,b\n', "line 3"),
        ("t.jsonl", '{"text": "x", "label": "a"}\n{"text": \n', "line 2: this is not a JSON object"),
        ("t.csv", "text,label\né é,a\n".encode() + b"\xff,b\n", "line 3: this is not UTF-8"),
    ],
)
def test_a_fault_is_located(name, content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path / name, content)


def test_a_workbook_reads_like_a_csv_from_the_sheet_that_has_the_columns(tmp_path):
    rows = [["My data"], [], [None, "Text ", "LABEL"], [None, "café, au lait", "007"], [], [None, "NA", "b"]]
    other = [["text", "label"], ["two\nlines", 3.0], [7, 3.5], ["null", "#N/A"]]
    path = samples.write_workbook(tmp_path / "book.xlsx", {"About": [["Notes"]], "Data": rows, "More": other})
    with pytest.raises(UserError, match=r"both 'Data' and 'More' have the columns\. Give one as --sheet"):
        read(path)
    assert read(samples.write_workbook(tmp_path / "one.xlsx", {"About": [["Notes"]], "Data": rows})) == EXPECTED
    assert read(path, sheet="More") == [["two\nlines", "3"], ["7", "3.5"], ["null", ""]]
    with pytest.raises(UserError, match=r"no such sheet\. Choose from 'About', 'Data', 'More'"):
        read(path, sheet="Less")


def test_a_cell_of_20_mb_is_read(tmp_path):
    assert len(read(tmp_path / "t.csv", "text,label\n" + "x" * 20_000_000 + ",a\n")[0][0]) == 20_000_000


def test_a_cell_past_the_limit_is_named_as_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr("maskwright.tables.formats.delimited.LONGEST_RECORD", 1000)
    with pytest.raises(UserError, match="line 2: a cell is over 1,000 characters"):
        read(tmp_path / "t.csv", 'text,label\n"' + "x\n" * 1000 + '",a\n')


@pytest.mark.parametrize("between", [[], ["second,b", "no label,"], [f"row {at},new" for at in range(50)]])
@pytest.mark.parametrize("step", [1, -1])
def test_stray_quotes_that_join_rows_are_refused_and_the_flag_settles_it(between, step, tmp_path):
    lines = ["text,label", *["one,a", "two,b"] * 3, '"Best ever,a', *between, 'it is 15",b']
    content = "".join(",".join(line.split(",")[::step]) + "\n" for line in lines)
    with pytest.raises(UserError, match=rf"lines 8 to {len(lines)}: quotes join .* --quote=none"):
        read(tmp_path / "t.csv", content)
    assert len(read(tmp_path / "t.csv", quote="none")) == len(lines) - 1
    assert len(read(tmp_path / "t.csv", quote='"')) == 7


def test_stray_quotes_join_no_rows_of_a_ragged_tsv(tmp_path):
    content = 'label\ttext\tnote\na\t"Best ever\nb\tsecond\na\tit is 15"\tsize\nb\tlast\tn\n'
    assert [text for text, _ in read(tmp_path / "t.tsv", content)] == ['"Best ever', "second", 'it is 15"', "last"]


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("step", [1, -1])
def test_texts_of_several_lines_stay_whole_whatever_their_commas(delimiter, step, tmp_path):
    texts = ["Dear Sir,\nthanks", "Hi, you\nbye, all", "Oslo,Norway\nRome,Italy", "I paid 1,200\n\nfor it", "a\nb\nc"]
    rows, buffer = [[text, "yes"] for text in texts], io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows(row[::step] for row in [["text", "label"], *rows])
    assert read(tmp_path / "t.txt", buffer.getvalue()) == rows


def test_a_text_that_spilled_into_nameless_columns_is_read_whole(tmp_path):
    rows = "a,one,,\nb,two,,\na,three,,\n"
    assert read(tmp_path / "t.csv", f'label,text,,\n{rows}b,Yes, at 1,"200 m"\n')[-1] == ["Yes, at 1,200 m", "b"]
    assert read(tmp_path / "t.csv", "label,text,\na,one,checked\nb,two,checked\n") == [["one", "a"], ["two", "b"]]
    with pytest.raises(UserError, match="line 5: this row goes on in a nameless column"):
        read(tmp_path / "t.csv", f"text,label,,\n{rows}Yes, sir,b,\n")


def test_a_files_own_delimiter_and_quote_can_be_given_and_the_message_names_them(tmp_path):
    content = "text;label\n'a; b''s';x\nsay \"c\";y\n'd; e';x\n"
    with pytest.raises(UserError, match="--delimiter and --quote"):
        read(tmp_path / "t.csv", content)
    assert read(tmp_path / "t.csv", delimiter=";", quote="'") == [["a; b's", "x"], ['say "c"', "y"], ["d; e", "x"]]


def test_an_endless_line_is_refused_without_reading_it_all(tmp_path, monkeypatch):
    monkeypatch.setattr("maskwright.storage.text_file.LONGEST_RECORD", 1 << 17)
    monkeypatch.setattr("maskwright.tables.table.TextFile", lambda path, *_: TextFile(path, sample=HEAD))
    endless = b"text,label\n" + b"x" * 3_000_000
    with pytest.raises(UserError, match="line 2: this is over 131,072 characters"):
        read(tmp_path / "t.csv.gz", gzip.compress(endless)[:-100])  # whoever gets to its end finds it truncated


def test_a_flag_that_the_format_has_no_use_for_is_warned_of(tmp_path, capsys):
    read(tmp_path / "t.csv", "text,label\nx,a\n", sheet="Data")
    assert "--sheet has no effect" in capsys.readouterr().err
