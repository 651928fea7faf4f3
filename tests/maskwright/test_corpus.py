import json
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskwright.corpus.corpus import Corpus
from maskwright.corpus.line_files import LONGEST_LINE
from maskwright.corpus.settings import CorpusSettings
from maskwright.errors import UserError
from maskwright.randomness import permuted
from tests import samples


def documents(corpus):
    return [document for block in range(corpus.blocks) for document in corpus.read(block)]


@given(st.text(st.sampled_from("ab é語😀\t\r\n\u2028")), st.integers(1, 40), st.booleans())
def test_each_line_is_read_once_whatever_the_block_size(tmp_path_factory, text, block_size, mark):
    path = tmp_path_factory.mktemp("corpus") / "text.txt"
    path.write_bytes(("\ufeff" * mark + text + "x").encode())
    expected = [line.strip() for line in re.split("[\r\n]", text + "x") if line.strip()]
    as_it_is = CorpusSettings(corpus=str(path), strip_markup=False)
    assert documents(Corpus(str(path), settings=as_it_is, block_size=block_size)) == expected


@pytest.mark.parametrize("unit", ["word ", "語"])
def test_a_huge_line_comes_in_bounded_parts_and_nothing_is_lost(unit, tmp_path):
    (tmp_path / "text.txt").write_text(f"first\n{unit * 100_000}\nlast", encoding="utf-8")
    parts = documents(Corpus(str(tmp_path), block_size=4096))
    assert max(len(part.encode()) for part in parts) <= LONGEST_LINE + 4096
    assert sum(part.count(unit.strip()) for part in parts) == 100_000
    assert (parts[0], parts[-1]) == ("first", "last")


def test_files_folders_and_globs_name_each_file_once(tmp_path):
    (tmp_path / "deep/er").mkdir(parents=True)
    for name in ("a[1].txt", "b.txt", "deep/er/c.txt", "deep/.hidden"):
        (tmp_path / name).write_text(name)
    corpus = Corpus(f"{tmp_path}/deep,{tmp_path}/*.txt,{tmp_path}/a[1].txt")
    assert documents(corpus) == ["a[1].txt", "b.txt", "deep/er/c.txt"]


def test_a_corpus_is_known_by_its_content_and_not_its_path(files, tmp_path):
    copy = shutil.copy(files / "corpus.txt", tmp_path / "moved.txt")
    assert Corpus(str(copy)).fingerprint() == Corpus(str(files / "corpus.txt")).fingerprint()
    copy.write_text(copy.read_text().replace("cat", "dog"))
    assert Corpus(str(copy)).fingerprint() != Corpus(str(files / "corpus.txt")).fingerprint()


def test_a_stray_nul_does_not_make_a_file_binary(tmp_path):
    (tmp_path / "text.txt").write_text("as a fixed-width export leaves it\0\nand the next line")
    assert len(documents(Corpus(str(tmp_path)))) == 2


def test_one_pattern_without_a_match_is_enough_to_stop(files):
    with pytest.raises(UserError, match=r"--corpus: no file matches '.*typo\*'"):
        Corpus(f"{files}/corpus.txt,{files}/typo*")


@given(st.integers(1, 300), st.integers())
def test_permuted_is_a_permutation(count, seed):
    assert sorted(permuted(index, count, seed) for index in range(count)) == list(range(count))


def test_the_order_of_blocks_is_the_one_that_stored_runs_have():
    assert [permuted(index, 10, 7, "epoch") for index in range(10)] == [3, 1, 9, 5, 6, 2, 8, 0, 4, 7]


def read(path, content=None, **flags):
    if content is not None:
        path.write_text(content)
    return documents(Corpus(str(path), settings=CorpusSettings(corpus=str(path), **flags)))


PAGE = """<!DOCTYPE html>
<html><head><style>
  p > a { color: red }
</style><script async
  src="a.js"></script>
<SCRIPT>
  if (a < b) { show("<p>hidden</p>") }
</SCRIPT></head><!-- a comment
  that goes on -->
<body><p title="a > b"
  class=wide>Salt &amp; pepper</p>
<p>are on the table.
</body></html>
"""


@pytest.mark.parametrize("name", ["page.html", "pages.txt", "pages.jsonl", "pages.csv"])
def test_a_page_gives_its_words_without_scripts_or_styles(name, tmp_path):
    page, path = PAGE.replace("if (a", "var long; " * 10_000 + "if (a"), tmp_path / name
    is_table = path.suffix in (".jsonl", ".csv")
    samples.write_corpus(path, [page] * 2) if is_table else path.write_text(page * 2)
    assert " ".join(read(path)) == " ".join(["Salt & pepper are on the table."] * 2)
    assert "color: red" in " ".join(read(path, strip_markup=False, text_column="prose" if is_table else None))


def test_tags_are_left_out_and_signs_and_marks_stay(tmp_path, capsys):
    plain = ["Seen by  <NAME> & <unk> today.", "2 < 3, p<0.05 and q>1."]
    lines = ['<doc id="1" title="A > B">', "<page>", "<p>A<br>cat &amp; <x>a dog</x><script>go()</script>", *plain]
    assert read(tmp_path / "text.txt", "\n".join(lines)) == ["A cat & a dog", *plain]
    assert "without markup" in capsys.readouterr().err
    assert read(tmp_path / "text.txt", strip_markup=True)[1] == "Seen by & today."
    assert read(tmp_path / "text.txt", strip_markup=False) == lines


@pytest.mark.parametrize("line", ["30{at}\t{text}", "a{at}|{text}", "a{at},{text}", "{text}\tham\thttp://a.org/{at}"])
def test_what_stands_beside_the_text_on_each_line_is_left_out(line, tmp_path):
    texts = ["The first text is here.", "Well, this is another.", "One, two, and a third."]
    lines = [line.format(at=at, text=text) for at, text in enumerate(texts)]
    assert read(tmp_path / "text.txt", "\n".join(lines)) == texts
    assert read(tmp_path / "text.txt", strip_markup=False) == lines


@pytest.mark.parametrize("line", ["PMC10{}", "https://a.org/x?id={}", "101 2023 {}", "{{'id': {}, 'text': 'a cat'}}"])
def test_a_corpus_of_ids_or_records_is_refused_unless_it_is_wanted(line, tmp_path):
    lines = list(map(line.format, range(9)))
    with pytest.raises(UserError, match=r"100% of the documents are ids.*--strip_markup=false"):
        read(tmp_path / "ids.txt", "\n".join(lines))
    assert read(tmp_path / "ids.txt", strip_markup=False) == lines
    with pytest.raises(UserError, match="seems to hold no text"):
        read(samples.write_corpus(tmp_path / "ids.jsonl", lines))


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.json", "rows.parquet", "rows.csv"])
def test_a_list_of_sentences_is_a_document_and_the_id_is_not(name, tmp_path):
    sentences = ["The tide rose at noon.", "It's not what we said."]
    assert read(samples.write_corpus(tmp_path / name, [sentences] * 3)) == [" ".join(sentences)] * 3


def test_an_object_gives_its_prose_at_any_depth(tmp_path):
    turns = [{"role": "user", "content": "Hi."}, {"role": "bot", "said": [["The", "tide", "rose", "early."]], "n": 7}]
    content = json.dumps({"id": "P1", "ids": [101, 2023, 102], "chat": {"url": "http://a.org/1", "turns": turns}})
    assert read(tmp_path / "rows.jsonl", content) == ["Hi. The tide rose early."]
