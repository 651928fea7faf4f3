import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskwright.corpus.corpus import Corpus
from maskwright.corpus.documents import LONGEST_LINE
from maskwright.corpus.settings import CorpusSettings
from maskwright.errors import UserError
from maskwright.randomness import permuted


def documents(corpus):
    return [document for block in range(corpus.blocks) for document in corpus.read(block)]


@given(st.text(st.sampled_from("ab é語😀\t\r\n\u2028")), st.integers(1, 40), st.booleans())
def test_each_line_is_read_once_whatever_the_block_size(tmp_path_factory, text, block_size, mark):
    path = tmp_path_factory.mktemp("corpus") / "text.txt"
    path.write_bytes(("\ufeff" * mark + text + "x").encode())
    expected = [line.strip() for line in re.split("[\r\n]", text + "x") if line.strip()]
    assert documents(Corpus(str(path), block_size=block_size)) == expected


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


def test_markup_and_ids_are_pointed_out_and_can_be_left_out(tmp_path, capsys):
    def documents(content, **flags):
        (path := tmp_path / "text.txt").write_text(content)
        corpus = Corpus(str(path), settings=CorpusSettings(corpus=str(path), **flags))
        return [one for block in corpus.each(range(corpus.blocks)) for one in block], capsys.readouterr().err

    wiki = '<doc id="1" title="A > B">\nSalt &amp; 2 < 3, p<0.05 and q>1.\n</doc>\n'
    assert "--strip_markup leaves it out" in documents(wiki)[1]
    assert documents(wiki, strip_markup=True) == (["Salt & 2 < 3, p<0.05 and q>1."], "")
    assert "give its index as --text_column" in documents("301\tOne text.\n302\tAnother.\n")[1]
    assert documents("301\tOne text.\n302\tAnother.\n", text_column="1")[0] == ["One text.", "Another."]
    assert documents("a1|One text.\na2|Another.\n", text_column="1", delimiter="|")[0] == ["One text.", "Another."]
    assert not documents("Seen by <NAME> today.\n1,200 mg were given.\n")[1]
