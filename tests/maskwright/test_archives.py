import gzip
import os
import tarfile
import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskwright.corpus.corpus import Corpus
from maskwright.corpus.settings import CorpusSettings
from maskwright.errors import UserError
from maskwright.tables import archives
from tests.samples import sentences, write_files

TEXTS = sentences(6)
FILES = {f"texts/{at}.txt": text for at, text in enumerate(TEXTS)}


def documents(path, **flags):
    corpus = Corpus(str(path), "corpus", CorpusSettings(corpus=str(path), **flags))
    return [one for block in corpus.each(range(corpus.blocks)) for one in block]


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.xz"])
def test_an_archive_reads_as_its_files_do_whatever_it_is_called(name, tmp_path):
    litter = {"__MACOSX/texts/._0.txt": b"\0\5\x16\7", "texts/.DS_Store": b"\0\0\0\1", "texts/empty.txt": ""}
    write_files(tmp_path / name, FILES | litter).rename(tmp_path / "download")
    assert documents(tmp_path / "download") == TEXTS


def test_members_may_be_tables_or_compressed(tmp_path):
    members = {"b.txt.gz": gzip.compress(b"one\ntwo\n"), "c.csv": "id,text\n1,three\n"}
    assert documents(write_files(tmp_path / "outer.tar", members)) == ["one", "two", "three"]


@pytest.mark.parametrize("name", ["inner.tar.xz", "inner.zip"])
def test_an_archive_within_an_archive_has_to_be_unpacked(name, tmp_path):
    outer = write_files(tmp_path / "outer.tar", {"a": write_files(tmp_path / name, FILES).read_bytes(), "b": "one"})
    with pytest.raises(UserError, match=r"outer\.tar/a is an archive within an archive\. Unpack .*outer\.tar"):
        documents(outer)
    assert documents(outer / "b") == ["one"]


def test_a_path_or_a_glob_may_go_on_into_an_archive(tmp_path):
    path = write_files(tmp_path / "a.zip", FILES | {"data.bin": "\0\1\2" * 99})
    assert documents(f"{path}/texts") == TEXTS and documents(f"{path}/*/[01].txt") == TEXTS[:2]
    with pytest.raises(UserError, match=r"a\.zip/data\.bin is not plain text"):
        documents(path)
    with pytest.raises(UserError, match="no file matches"):
        documents(f"{path}/absent")


@given(
    st.lists(st.sampled_from(["..", "/", "\\", "x", "C:", "~", "\n"]), max_size=6), st.sampled_from(["a.zip", "a.tar"])
)
def test_no_members_name_becomes_a_path(tmp_path_factory, parts, kind):
    folder = tmp_path_factory.mktemp("names")
    (temporary := folder / "deep/temporary").mkdir(parents=True)
    path = str(write_files(folder / kind, {"".join(parts) + "/marked.txt": "text"}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(temporary))
        for _ in archives.unpacked(path, list, None):
            assert len(os.listdir(temporary)) == 1 and not list(folder.rglob("*marked*"))
    assert not os.listdir(temporary)


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
@pytest.mark.parametrize("kind", ["one", "many", "compressed"])
def test_one_that_expands_past_the_limit_is_refused(name, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "ANY_SIZE", 1 << 20)
    large = b"a cat\n" * (1 << 19)
    members = {
        "one": {"a": large},
        "many": dict.fromkeys(map(str, range(900)), large[:9000]),
        "compressed": {"a.gz": gzip.compress(large)},
    }
    monkeypatch.setattr(archives, "MOST_TIMES", 10)
    with pytest.raises(UserError, match=r"expands to over 1 MB.*unpack it"):
        documents(write_files(tmp_path / name, members[kind]))


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_one_that_is_cut_short_is_refused_even_between_two_members(name, tmp_path):
    data = (path := write_files(tmp_path / name, FILES)).read_bytes()
    path.write_bytes(data[: 2048 if name == "a.tar" else len(data) // 2])
    with pytest.raises(UserError, match="truncated"):
        documents(path)


def test_links_and_repeated_names_are_refused(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        link = tarfile.TarInfo("notes.txt")
        link.type, link.linkname = tarfile.SYMTYPE, "elsewhere.txt"
        archive.addfile(link)
    with pytest.raises(UserError, match=r"notes\.txt is a link"):
        documents(tmp_path / "a.tar")
    with pytest.raises(UserError, match=r"a\.txt is in its archive twice"):
        documents(write_files(tmp_path / "b.zip", {"a.txt": "one", "./a.txt": "two"}))


def test_fasttexts_labels_are_not_part_of_a_corpus(tmp_path):
    write_files(tmp_path, {"a.txt": "".join(f"__label__a __label__b {text}\n" for text in TEXTS)})
    assert documents(tmp_path / "a.txt") == TEXTS


def test_a_file_without_text_is_named(tmp_path):
    write_files(tmp_path, FILES | {"meta.jsonl": '{"headers": {"type": "a"}, "offset": 3}\n' * 5})
    with pytest.raises(UserError, match=r"meta\.jsonl seems to hold no text\. Leave it out"):
        documents(tmp_path)
