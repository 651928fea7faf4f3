import contextlib
import gzip
import io
import itertools
import random
import textwrap
import zipfile

import docx
import pytest
from docx.oxml import parse_xml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from benchmarks import printing
from finetune.serving.inputs import InputSettings, selector
from maskwright.corpus.corpus import Corpus
from maskwright.corpus.settings import CorpusSettings
from maskwright.documents import extraction
from maskwright.documents.formats import markdown, pdf, web_page, word
from maskwright.documents.paragraphs import Line, joined
from maskwright.errors import UserError
from maskwright.tables.settings import Reading
from maskwright.tables.sources import open_tables
from tests.samples import write_files

WORDS = "the of a treatment patients double-blind reported randomised pain β in was placebo follow-up dose".split()  # noqa: SIM905


def article(count, seed=0):
    draw = random.Random(seed)
    return [f"Part {seed}.{at} " + " ".join(draw.choices(WORDS, k=draw.randint(30, 90))) + "." for at in range(count)]


def texts(contents):
    return [one.text for one in contents.paragraphs]


def read(path, **flags):
    corpus = Corpus(str(path), settings=CorpusSettings(corpus="unused", **flags))
    return list(itertools.chain.from_iterable(corpus.each(range(corpus.blocks))))


def drawn(*pages):
    canvas = Canvas(file := io.BytesIO())
    for draw in pages:
        draw(canvas)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def picture():
    Image.new("L", (20, 20)).save(file := io.BytesIO(), "png")
    return file.getvalue()


def scan(canvas):
    canvas.drawImage(ImageReader(io.BytesIO(picture())), 0, 0, 590, 840)


def test_a_paper_in_two_columns_gives_its_paragraphs_with_their_pages_and_nothing_else():
    found = pdf.read(printing.as_pdf(true := article(45)))
    assert texts(found) == true
    assert [one.page for one in found.paragraphs] == sorted(one.page for one in found.paragraphs)
    last = found.paragraphs[-1]
    assert set(found.dropped) == {
        printing.HEAD,
        *(f"Page {at + 1}" for at in range(dict(last.turns).get(0, last.page))),
    }
    assert last.page > 2 and any(one.turns for one in found.paragraphs)


@pytest.mark.parametrize("turned", [False, True])
def test_columns_that_are_drawn_a_line_of_each_in_turn_are_read_one_after_the_other(turned):
    true = [one.replace("β", "b") for one in article(2)]

    def draw(canvas):
        canvas.transform(0, 1, -1, 0, 600, 0) if turned else None
        canvas.setFont("Helvetica", 9)
        for at, row in enumerate(itertools.zip_longest(*(textwrap.wrap(one, 40) for one in true), fillvalue="")):
            for left, line in zip((50, 300), row, strict=True):
                canvas.drawString(left, 500 - 11 * at, line)
        canvas.rotate(45)
        canvas.drawString(300, 100, "DRAFT")

    assert texts(pdf.read(drawn(draw))) == true


def test_a_hyphen_at_a_lines_end_goes_or_stays_as_the_document_spells_the_word():
    lines = ["a treatment, a treat-", "ment, well-being, well-", "being, COX-", "2, pre-", "and ef\xad", "ﬁcacy"]
    assert joined([list(map(Line, lines)), [Line("猫が"), Line("好き")], [Line("* * *")]]) == [
        ("a treatment, a treatment, well-being, well-being, COX-2, pre- and efficacy", None, []),
        ("猫が好き", None, []),
    ]


@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=40), st.integers(14, 40))
def test_wrapping_at_spaces_is_undone(words, width):
    lines = textwrap.wrap(text := " ".join(words), width, break_on_hyphens=False)
    assert joined([list(map(Line, lines))])[0].text == text


def test_word_gives_tables_and_insertions_but_not_deletions_hidden_text_or_its_contents_page():
    document = docx.Document()
    space = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    for inner in (
        '<w:pPr><w:pStyle w:val="TOC1"/></w:pPr><w:r><w:t>Terms 3</w:t></w:r>',
        "<w:r><w:t>Pay</w:t><w:tab/></w:r><w:del><w:r><w:delText>ten</w:delText></w:r></w:del>"
        "<w:ins><w:r><w:t>five.</w:t></w:r></w:ins><w:r><w:rPr><w:vanish/></w:rPr><w:t>secret</w:t></w:r>",
    ):
        document.element.body.insert(-1, parse_xml(f"<w:p {space}>{inner}</w:p>"))
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, ("Dose", "5 mg"), strict=True):
        cell.text = text
    document.save(file := io.BytesIO())
    assert texts(word.read(file.getvalue())) == ["Pay five.", "Dose 5 mg"]


def test_a_page_keeps_its_short_lists_and_markdown_loses_its_marks():
    page = "<nav>Home</nav><h1>Drugs</h1><ul><li>aspirin<li>statin</ul><p>One<br>line<br><br><b>Two</b>&nbsp;<i>or</i>"
    page += "\u2009three<p hidden>no<pre>a\nb</pre>"
    assert texts(found := web_page.read(page)) == ["Drugs", "aspirin", "statin", "One line", "Two or three", "a b"]
    assert "Home" in found.dropped
    assert texts(web_page.read("<p>Dose <b>≥</b> 5 mg for a <i>猫</i>, <i>\uf0b7</i>daily")) == [
        "Dose ≥ 5 mg for a 猫, daily"
    ]
    source = (
        "---\ntitle: x\n---\n# A *title*\n\nSee [this](http://x.invalid)\nnow.\n\n<script>\nbad()\n</script>\n\n- item"
    )
    for end in ("\n", "\r\n", "\r", " \n"):
        assert texts(markdown.read(source.replace("\n", end))) == ["A title", "See this now.", "item"]
    assert texts(markdown.read("\x1b[32mAll green.\x1b[0m")) == ["All green."]


@pytest.fixture(scope="module")
def mixed():
    articles = {ending: article(3, seed) for seed, ending in enumerate(printing.PRINTERS)}
    return {f"a.{ending}": printing.PRINTERS[ending](one) for ending, one in articles.items()}, articles


def test_mixed_files_are_extracted_once_and_read_alike_from_a_folder_an_archive_and_a_bucket(
    mixed, tmp_path, monkeypatch
):
    files, articles = mixed
    files = files | {
        "b.txt": b"A plain line.\n",
        "a_files/logo.png": picture(),
        "app.js": b"var a = 1;",
        "~$a.docx": b"x",
    }
    expected = sorted(["A plain line.", *itertools.chain(*articles.values())])
    assert sorted(read(write_files(tmp_path / "docs", files), cache_dir=(cache := str(tmp_path / "cache")))) == expected
    monkeypatch.setattr(extraction._Reader, "answer", None)
    with zipfile.ZipFile(tmp_path / "docs.zip", "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
            extraction.storage.write(f"memory://documents/{name}", data)
    for source in (tmp_path / "docs.zip", "memory://documents"):
        assert sorted(read(source, cache_dir=cache)) == expected
    assert read(tmp_path / "docs/a.pdf", cache_dir=cache, documents="file") == [" ".join(articles["pdf"])]
    assert "<script>" in " ".join(read(tmp_path / "docs/a.html", strip_markup=False))


def test_files_that_cannot_be_read_are_named_and_counted_until_they_are_much_of_the_corpus(mixed, tmp_path, capsys):
    files, _ = mixed
    bad = {
        "scan.pdf": (drawn(scan), "scanned"),
        "locked.pdf": (printing.as_pdf(["Secret."], encrypt="password"), "encrypted"),
        "cut.pdf": (files["a.pdf"][:600], "damaged"),
        "empty.pdf": (b"", "damaged"),
        "cut.docx": (files["a.docx"][:600], "damaged"),
        "cut.html.gz": (gzip.compress(files["a.html"])[:200], "no text"),
        "locked.docx": (b"\xd0\xcf\x11\xe0" + bytes(600), "encrypted"),
        "photo.jpg": (picture(), "picture"),
    }
    write_files(tmp_path, {name: data for name, (data, _) in bad.items()} | files)
    with pytest.raises(UserError, match=r"8 file\(s\) cannot be read, which is over 33%"):
        read(tmp_path)
    capsys.readouterr()
    write_files(
        tmp_path, {f"{at}.md": f"Note {at}. ![](figure%201.png)" for at in range(13)} | {"figure 1.png": picture()}
    )
    assert len(read(tmp_path)) == 25
    said = capsys.readouterr().err.splitlines()
    assert all(any(f"{name}: " in line and cause in line for line in said) for name, (_, cause) in bad.items())
    assert any("8 file(s) cannot be read" in line for line in said)


def test_a_file_past_a_limit_is_skipped_and_the_next_is_read(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(extraction, "MOST_SECONDS", 0.3)
    monkeypatch.setattr(extraction, "LARGEST", 3_000_000)
    good = {f"{name}.md": f"Note {name}." for name in "bcde"}
    write_files(tmp_path, good | {"a.md": "- *a* [b](c)\n" * 200_000, "large.html": bytes(3_000_001)})
    assert read(tmp_path) == list(good.values())
    assert (
        "a.md: it takes over 0.3 seconds" in (said := capsys.readouterr().err) and "large.html: it is over 3 MB" in said
    )


def test_a_reader_that_is_killed_blames_no_file(tmp_path, monkeypatch):
    write_files(tmp_path, {"a.md": "Killed, and then read."})
    with monkeypatch.context() as patch, pytest.raises(UserError, match="ended with status 1"):
        patch.setattr(extraction.worker, "__name__", "maskwright.documents.absent")
        read(tmp_path)
    assert read(tmp_path) == ["Killed, and then read."]


def test_input_has_a_row_for_each_paragraph_unless_whole_files_were_trained_on(mixed, tmp_path):
    files, articles = mixed
    write_files(
        tmp_path, {"pos/a.pdf": files["a.pdf"], "pos/b.txt": "Plain.", "neg/a.md": files["a.md"], "neg/b.txt": "B"}
    )
    with contextlib.ExitStack() as keep:
        rows = list(selector(InputSettings(input=str(tmp_path / "pos")), {}, keep)())
        assert [row.origin() for row in rows] == [
            *({"text": one, "file": "a.pdf", "page": 1} for one in articles["pdf"]),
            {"text": "Plain.", "file": "b.txt"},
        ]
        (whole,) = selector(
            InputSettings(input=str(tmp_path / "pos/a.pdf")), {"maskwright": {"documents": "file"}}, keep
        )()
        assert (whole.text("text_column"), whole.origin()) == ("\n\n".join(articles["pdf"]), {"file": "a.pdf"})
        (table,) = open_tables(str(tmp_path), "train_file", Reading(), keep)
        assert next(iter(table.select({}))).fields == ["\n\n".join(articles["md"]), "neg", "neg/a.md"]
