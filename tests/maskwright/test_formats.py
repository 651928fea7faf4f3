import json
import os

import pytest

from maskwright import storage
from maskwright.corpus.corpus import Corpus
from maskwright.corpus.settings import CorpusSettings
from maskwright.errors import UserError
from tests import samples

TEXTS = [f'"{text} Café, he said' if at % 3 else text for at, text in enumerate(samples.sentences(120))]
# Our own sentences.
LEGACY = {
    "cp1252": "Der Patient möchte früher nach Hause – für 20 € täglich. Él llegó mañana, déjà très fatigué.",
    "cp1250": "Pacjent zgłosił się do szpitala z bólem głowy, który trwał już od pięciu dni.",
    "cp1254": "Hasta beş gündür süren baş ağrısı şikâyetiyle hastaneye başvurdu ve ilaç aldığında iyileşmedi.",
    "cp1251": "Пациент поступил в больницу с жалобами на головную боль, которая продолжалась пять дней.",
    "cp1256": "دخل المريض إلى المستشفى وهو يشكو من صداع استمر خمسة أيام ولم يتحسن مع الدواء.",
    "shift_jis": "患者は五日間続く頭痛を訴えて病院に来ました。薬を飲んでもよくなりませんでした。",
    "gbk": "病人因为头痛五天来到医院，他吃了药以后还是没有好转，所以医生让他住院观察。",
    "utf-16": "The patient möchte 薬.",
    "utf-16-be": "The patient möchte 薬.",
    "utf-8-sig": "The patient möchte 薬.",
}


def read(path, content=None, **flags):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    corpus = Corpus(str(path), settings=CorpusSettings(corpus=str(path), **flags))
    documents = [document for block in range(corpus.blocks) for document in corpus.read(block)]
    corpus.sum_up()
    return documents


@pytest.mark.parametrize(
    "suffix",
    ["txt.gz", "txt.bz2", "txt.xz", "txt.zst", "jsonl", "jsonl.zst", "json", "csv", "csv.gz", "tsv", "parquet", "xlsx"],
)
def test_every_format_gives_the_same_documents_locally_and_remotely(suffix, tmp_path, capsys):
    path = samples.write_corpus(tmp_path / f"corpus.{suffix}", TEXTS)
    assert read(path) == TEXTS
    assert ("is taken from the column" in capsys.readouterr().err) != suffix.startswith("txt")
    storage.write(remote := f"memory://formats/{suffix}/corpus.{suffix}", path.read_bytes())
    assert read(remote, text_column=None if suffix.startswith("txt") else "1") == TEXTS


@pytest.mark.parametrize("name", ["abstracts.tsv", "abstracts.csv"])
def test_one_column_without_a_header_is_just_lines_whatever_its_quotes(name, tmp_path):
    assert read(tmp_path / name, "\n".join(TEXTS)) == TEXTS


def test_a_header_is_no_document_and_a_quoted_line_break_no_end(tmp_path):
    assert read(tmp_path / "one.tsv", "abstract\nthe cat\n") == ["the cat"]
    assert read(tmp_path / "one.csv", 'text\r\n"the cat,\r\na dog"\r\nNA\r\n') == ["the cat, a dog", "NA"]


@pytest.mark.parametrize("above", ["source,remark\n", "Details,Values\nsource,text\n", "About,\nsource,remark\n"])
def test_a_very_short_first_row_is_no_second_header(above, tmp_path):
    texts = ["Thanks", *(f"The old cat is near the barn on day {day}." for day in range(5))]
    assert read(tmp_path / "rows.csv", above + "".join(f"web,{text}\n" for text in texts)) == texts


def test_two_likely_columns_need_the_flag_and_can_be_joined(tmp_path):
    content = json.dumps({"question": "Where is the old cat?", "answer": "It is near the horse."})
    with pytest.raises(UserError, match=r"not clear which column.*'question', 'answer'"):
        read(tmp_path / "rows.jsonl", content)
    assert read(tmp_path / "rows.jsonl", text_column="question,answer") == [
        "Where is the old cat? It is near the horse."
    ]


def test_lines_are_joined_up_to_a_blank_line_or_the_files_end(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"one\r\n two \r\n \r\n\r\nthree")
    (tmp_path / "b.txt").write_bytes(b"four\rfive\r")
    assert read(tmp_path, documents="paragraph") == ["one two", "three", "four five"]
    assert read(tmp_path, documents="file") == ["one two three", "four five"]


@pytest.mark.parametrize("encoding", LEGACY)
def test_an_encoding_is_detected(encoding, tmp_path):
    lines = [f"{number} {LEGACY[encoding]}" for number in range(30)]
    assert read(tmp_path / "text.txt", "\r\n".join(lines).encode(encoding)) == lines


@pytest.mark.parametrize("text", ["a naïve cat", "5 µg ± 2", "à la “2 × 3”", "I was charged £5 for a transfer."])
def test_a_few_western_signs_are_not_taken_for_another_language(text, tmp_path):
    assert read(tmp_path / "text.txt", f"the cat\n{text}".encode("cp1252"))[-1] == text


def test_damage_near_the_start_of_utf8_costs_only_its_own_line(tmp_path, capsys):
    assert read(tmp_path / "text.txt", "the café\n".encode() * 500 + b"na\xefve\n") == ["the café"] * 500
    assert "line 501: this is not UTF-8" in capsys.readouterr().err


@pytest.mark.parametrize("start", ["", "a stray \x12 control\n", '<meta charset="windows-1251">\n'])
def test_a_corpus_that_starts_in_ascii_is_utf8(start, tmp_path, capsys):
    assert read(tmp_path / "text.txt", start + "the cat\n" * 9000 + "café")[-1] == "café"
    assert len(read(tmp_path / "text.txt", b"the cat\n" * 9000 + b"caf\xe9")) == 9000
    assert "line 9001: this is not UTF-8. Fix it, or give the file's --encoding" in capsys.readouterr().err


def test_coloured_logs_and_an_archive_under_a_plain_name_are_text(tmp_path):
    assert len(read(tmp_path / "log.txt", "\x1b[1m bold \x1b[0m\n" * 30)) == 30
    assert read(tmp_path / "packed.txt", samples.COMPRESSORS["gz"](b"the cat")) == ["the cat"]


def test_a_lone_accent_is_western_and_the_flag_overrides_detection(tmp_path, capsys):
    content = b"the cat\n" * 500 + b"caf\xe9\n"
    assert read(tmp_path / "text.txt", content)[-1] == "café"
    assert "read as cp1252" in capsys.readouterr().err
    assert read(tmp_path / "text.txt", encoding="cp1251")[-1] == "cafй"
    with pytest.raises(UserError, match="--encoding=zip is not known"):
        read(tmp_path / "text.txt", encoding="zip")


@pytest.mark.parametrize("suffix", ["txt", "txt.gz", "jsonl", "csv"])
def test_a_few_damaged_lines_are_located_and_skipped_and_many_stop_it(suffix, tmp_path, capsys):
    texts = [f"the café is near {number}" for number in range(1000)]
    kind, _, packed = suffix.partition(".")
    lines = samples.write_corpus(tmp_path / f"whole.{kind}", texts).read_bytes().splitlines(keepends=True)
    lines = [line.replace(rb"\u00e9", "é".encode()) for line in lines]  # Beside only ASCII, any byte may be Western.

    def damaged(numbers):
        content = b"".join(
            line.replace(b"near", b"\xff\xfe") if at in numbers else line for at, line in enumerate(lines, 1)
        )
        return read(tmp_path / f"{len(numbers)}.{suffix}", samples.COMPRESSORS[packed](content) if packed else content)

    for attempt in (lambda: damaged({300, 700}), lambda: read(tmp_path / f"2.{suffix}")):  # then from any cache
        assert len(attempt()) == 998
        said = capsys.readouterr().err
        assert "line 300: this is not UTF-8" in said and "line 700" in said and "2 damaged line(s)" in said
    with pytest.raises(UserError, match=r"of the lines are damaged.*line \d+"):
        damaged(range(10, 1000, 10))


@pytest.mark.parametrize("suffix", ["txt.gz", "txt.bz2", "txt.xz", "txt.zst", "parquet", "xlsx"])
def test_a_truncated_file_is_named_and_leaves_no_cache(suffix, tmp_path):
    path = samples.write_corpus(tmp_path / f"cut.{suffix}", samples.sentences(3000))
    with pytest.raises(UserError, match=rf"cut\.{suffix} is (a )?truncated"):
        read(path, path.read_bytes()[:-200], cache_dir=str(tmp_path / "cache"))
    assert not list((tmp_path / "cache").glob("*.*t*"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"", "holds no text"),
        ("a.txt", b" \n\r\n\t\n", "holds no text"),
        ("a.csv", b"id,text\n", "holds no text"),
        ("a.txt", bytes(range(256)) * 9, "a.txt is not plain text but binary"),
        ("a.txt", b"%PDF-1.4\n", "damaged"),
        ("a.jsonl", b"just words\n", "line 1: this is not a JSON object"),
        ("a.jsonl", b'{"text": "x", "y": ' + b"[" * 99_999 + b"]" * 99_999 + b"}", "line 1: this nests too deeply"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_without_usable_text_is_named(name, content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path / name, content)


def test_a_file_is_converted_once_and_again_when_it_changes(tmp_path, monkeypatch):
    path = samples.write_corpus(tmp_path / "rows.csv", ["the old cat is near"] * 50)
    read(path)
    with monkeypatch.context() as patch:
        patch.setattr("maskwright.corpus.converting.as_plain_text", None)
        assert len(read(path)) == 50
    path.write_bytes(path.read_bytes().replace(b"cat", b"dog", 1))
    os.utime(path, (1, 1))
    assert read(path)[0] == "the old dog is near"


def test_a_long_json_record_comes_in_parts(tmp_path):
    parts = read(samples.write_corpus(tmp_path / "rows.jsonl", ["the first one", "word " * 60_000, "the last one"]))
    assert max(map(len, parts)) < 70_000
    assert " ".join(parts) == "the first one " + "word " * 60_000 + "the last one"
