import csv
import json
import re
from unittest import mock

import datasets
import numpy as np
import pyarrow.parquet
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from seqeval import metrics as seqeval

from finetune.batching.encoder import RowEncoder
from finetune.data.settings import DataSettings
from finetune.inference.entities import Tagged
from finetune.inference.tags import Entity, Scheme
from finetune.tasks.tagging.annotations import is_for_tagging
from finetune.tasks.tagging.loss import taught_tags
from finetune.tasks.tagging.reading import Annotation
from maskwright import api
from maskwright.errors import UserError
from maskwright.tables.table import Table
from maskwright.tokenizer.words import words_of
from tests import samples, tokenizers
from tests.commands import finetune, predictions
from tests.finetune.parts import objects, scorecard
from tests.finetune.test_sources import loaded
from tests.samples import write_files, write_table

WORDS, TAGS = ["#", "New", "York", "Acme", "Zoë", "."], ["O", "B-LOC", "I-LOC", "B-ORG", "B-ORG", "O"]
TEXT, SPANS = "# New York Acme Zoë .", [(2, 10, "LOC"), (11, 15, "ORG"), (16, 19, "ORG")]
NAMES = ["O", "B-ORG", "I-ORG", "B-LOC", "I-LOC"]


def found_in(text):
    """Every noun, with an adjective before it."""
    kinds = {"animal": samples.ANIMALS, "tool": samples.TOOLS}
    found = (
        (one.start(), one.end(), kind)
        for kind in kinds
        for one in re.finditer(rf"(old |small )?\b({'|'.join(kinds[kind])})\b", text)
    )
    return sorted(found)


def one_split(path, **flags):
    """As both the training and the dev examples, so that none is split off."""
    with mock.patch("finetune.reading._check_training"), mock.patch("finetune.reading.HoldOut", lambda *_: dict):
        return loaded(path, dev_file=path, **{"task": "tagging"} | flags)


def read(path, **flags):
    """The text and entities of the first example."""
    examples = one_split(path, **flags).splits["dev"]
    return examples.texts[0], examples.targets[0].entities


@given(
    st.lists(
        st.lists(
            st.tuples(*[st.sampled_from(["O", "O", *(f"{p}-{t}" for p in "BIES" for t in "xy")])] * 2), min_size=1
        ),
        min_size=1,
    )
)
def test_scores_are_seqevals(sentences):
    labels = ["O", *(f"{prefix}-{name}" for prefix in "BIES" for name in "xy")]
    true, predicted = ([[pair[side] for pair in one] for one in sentences] for side in range(2))
    bounds = [np.arange(0, 2 * len(one), 2)[:, None] + [0, 1] for one in sentences]
    schemes = map(Scheme.of, true)
    targets = objects(
        Annotation(one.entities(one.chunks(np.arange(len(own))), own), own.tolist())
        for one, own in zip(schemes, bounds, strict=True)
    )
    outputs = objects(
        Tagged("a " * len(tags), own, np.array(tags)[:, None] == np.array(labels))
        for tags, own in zip(predicted, bounds, strict=True)
    )
    card = scorecard("tagging", labels, outputs, targets)
    ours = card.measure()(np.ones(len(targets)))
    for name in ("f1", "precision", "recall"):
        assert ours[name] == pytest.approx(getattr(seqeval, f"{name}_score")(true, predicted, zero_division=0))
    if any(one.entities for one in targets):
        theirs = seqeval.classification_report(true, predicted, output_dict=True, zero_division=0)
        assert ours["macro_f1"] == pytest.approx(theirs["macro avg"]["f1-score"])
        for row in filter(lambda row: row["label"] in theirs, card.per_label()):
            assert (row["f1"], row["examples"]) == pytest.approx(
                (theirs[row["label"]]["f1-score"], theirs[row["label"]]["support"])
            )


@pytest.mark.parametrize(
    ("line", "tags", "between"),
    [
        ("{word} {tag}", TAGS, ""),
        ('"{word}";"{tag}"', TAGS, ";"),
        ("{word}\t{tag}\r", TAGS, "\t\r"),
        ("{word}  NN B-NP {tag} ", ["O", "I-LOC", "I-LOC", "I-ORG", "B-ORG", "O"], "\n-DOCSTART- -X- -X- O\n"),
        ("{at}\t{word}\t{tag}\t_", ["O", "B-LOC", "E-LOC", "S-ORG", "S-ORG", "O"], " \n# a comment"),
        ("{tag}\t{word}", ["O", "B-LOC", "L-LOC", "U-ORG", "U-ORG", "O"], ""),
        ("{word}\t{tag}", ["O", "LOC-B", "LOC-I", "ORG-B", "ORG-B", "O"], ""),
        ("{word} {tag}", ["O", "LOC_B", "LOC_E", "ORG_S", "ORG_S", "O"], ""),
    ],
)
def test_conll_is_read_as_it_is_found(line, tags, between, tmp_path):
    lines = [line.format(at=at, word=word, tag=tag) for at, (word, tag) in enumerate(zip(WORDS, tags, strict=True))]
    write_files(tmp_path, {"a.txt": "\n".join([between, *lines, between, *lines])})
    assert read(tmp_path / "a.txt") == (TEXT, SPANS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a O\nb O\nc\nd B-X\n", "line 3: this has 1 field"),
        ("a O\nb O\n\nc Other\nd B-X\n", "line 4: the tag 'Other' is neither"),
        ("a O\nb O\n\nc 0\nd B-X\n", "the tag 0 is a number without a name"),
        ("a O\n\nb B-X\n", "Every sentence of .* is one word"),
        ("a O\nb B-X\nc O\nd B-X\n", "runs into the next. Put a blank line"),
        ("a O\nb X-B\n\nc X-I\nd X-Z\n", "line 4: the tag 'X-Z' is neither"),
        ("a O\nb O\nc O\n\nd B:X\ne I:X\n", "line 5: the tag 'B:X' is neither"),
        ("a O\nb B-X\n\nc B-X|B-Y\nd O\n", "line 4: the tag .* is neither"),
        ("a none\nb X\n\nc none\nd none\n\n", "'none' is that of most words"),
        ("tokens,tags\n['a' ... 'z'],['O' ... 'O']", "line 2: a list is broken, or was shortened"),
        ('{"tokens": ["a", "b"], "tags": ["O"]}', r"2 word\(s\) have 1 tag"),
        ('{"text": "a cat", "spans": [[2, 9, "X"]]}', "does not fit its text of 5 characters"),
        ('{"text": "several kittens", "spans": [[1, 2, "X"]]}\n' * 5, "count its characters and not its words"),
        ('{"text": "a cat", "spans": [{"start": 2}]}', "these are not spans"),
    ],
)
def test_a_damaged_annotation_is_named(content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(write_files(tmp_path, {"a.txt": content}) / "a.txt")


def entities_in(path, **flags):
    """The words and the type of every entity."""
    examples = one_split(path, **flags).splits["dev"]
    each = zip(examples.texts, examples.targets, strict=True)
    return [(text[start:end], label) for text, target in each for start, end, label in target.entities]


def saved(folder, content, name="a.txt"):
    return write_files(folder, {name: content}) / name


def test_a_type_may_hold_a_space_between_columns_that_spaces_part(tmp_path):
    path = saved(tmp_path, "-DOCSTART- -X- O\n" + "in -X- _ O\nOslo -X- _ B-Home Town\nnow -X- _ O\n\n" * 2)
    assert entities_in(path) == [("Oslo", "Home Town")] * 2


def test_of_two_levels_of_tags_the_outer_is_read_and_others_must_be_chosen(tmp_path):
    lines = "#\tsource\t[2020]\n1\tOslo\tB-ORG\tB-LOC\n2\tBank\tI-ORG\tO\n3\tin\tO\t{}\n4\tLima\tB-LOC\tO\n\n"
    assert entities_in(saved(tmp_path, lines.format("O") * 2))[:2] == [("Oslo Bank", "ORG"), ("Lima", "LOC")]
    with pytest.raises(UserError, match=r"columns 2 and 3.*--label_column"):
        read(path := saved(tmp_path, lines.format("B-X") * 2))
    assert entities_in(path, label_column="3")[:2] == [("Oslo", "LOC"), ("in", "X")]


def test_a_treebank_gives_each_word_its_part_of_speech_or_else_its_entities(tmp_path):
    rows = [("1", "Ida", "PROPN", "B-PER"), ("2", "Brook", "PROPN", "I-PER"), ("3-4", "can't", "_", "O")]
    rows += [("3", "ca", "AUX", "O"), ("4", "n't", "PART", "O")]
    lines = "".join(f"{at}\t{word}\t_\t{part}\t_\t_\t0\tdep\t_\tA=No|name={tag}\n" for at, word, part, tag in rows)
    path = saved(tmp_path, f"# sent_id = 1\n{lines}\n" * 2, "a.conllu")
    assert entities_in(path) == [("Ida", "PROPN"), ("Brook", "PROPN"), ("ca", "AUX"), ("n't", "PART")] * 2
    assert entities_in(path, label_column="9") == [("Ida Brook", "PER")] * 2


def test_letters_are_joined_where_spaces_have_rows_of_their_own(tmp_path):
    lines = zip("서울 숲에 가", ["B-LC", "I-LC", "I-LC", "I-LC", "O", "O", "O"], strict=True)
    content = "## 1\t서울 숲에 가\n" + "".join(f"{letter}\t{tag}\n" for letter, tag in lines) + "\n"
    assert read(saved(tmp_path, content * 2, "a.tsv")) == ("서울 숲에 가", [(0, 4, "LC")])


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", None])
@pytest.mark.parametrize(
    "number", [lambda sentence, at: sentence, lambda sentence, at: at, lambda sentence, at: f"S{sentence}" * (at == 0)]
)
def test_a_table_may_have_a_word_in_each_row(name, number, tmp_path):
    rows = [(number(one, at), *pair) for one in range(3) for at, pair in enumerate(zip(WORDS, TAGS, strict=True))]
    names = ("id", "word", "tag")
    table = [dict(zip(names, row, strict=True)) for row in rows]
    if name:
        lines = ((",", "\t")[name == "a.tsv"].join(map(str, row)) for row in [names, *rows])
        table = saved(tmp_path, "\n".join(lines), name)
    assert one_split(table).splits["dev"].texts == [TEXT] * 3 and read(table) == (TEXT, SPANS)


def test_spacys_pairs_are_read_in_an_array_and_by_lines(tmp_path):
    pairs = [[TEXT, {"entities": SPANS}]] * 2
    for content in (json.dumps(pairs, indent=1), "\n".join(map(json.dumps, pairs))):
        assert entities_in(saved(tmp_path, content, "a.json")) == [(TEXT[a:b], label) for a, b, label in SPANS] * 2


def test_the_text_is_the_field_that_the_spans_fit(tmp_path):
    task = {"id": 1, "data": {"source": "a desk in the north of the town", "Body": TEXT}, "label": SPANS}
    path = saved(tmp_path, json.dumps([task]), "a.json")
    assert read(path) == read(path, text_column="Body") == read(path, text_column="data.Body") == (TEXT, SPANS)


def test_a_text_that_nobody_annotated_has_no_label_and_one_without_entities_has(tmp_path):
    found = {"result": [{"value": {"start": 2, "end": 5, "labels": ["X"]}}]}
    works = {"a cat": [found, found], "b": [{"result": []}], "c": [], "d": [found | {"was_cancelled": True}]}
    tasks = [json.dumps({"data": {"text": text}, "annotations": work}) for text, work in works.items()]
    path = saved(tmp_path, "\n".join(tasks), "a.jsonl")
    with pytest.raises(UserError, match="lines 3, 4: there is no label"):
        read(path)
    assert one_split(path, unlabelled="skip").splits["dev"].texts == ["a cat", "b"]


def test_a_word_without_a_tag_is_not_taken_for_outside_unless_that_is_asked(tmp_path):
    path = saved(tmp_path, "a O\ncat B-X\n\nb _\ndog B-X\n")
    with pytest.raises(UserError, match="line 4: there is no label"):
        read(path)
    assert entities_in(path, unlabelled="skip") == [("cat", "X")]
    assert entities_in(path, unlabelled="keep") == [("cat", "X"), ("dog", "X")]


@pytest.mark.parametrize("span", [[10, 17, "X"], [7, 70, "X"], {"start": 7, "end": 14, "label": "X", "text": "tea"}])
def test_a_text_goes_with_a_span_that_cannot_be_right_so_that_it_teaches_no_outside(span):
    rows = [{"text": f"{at} took aspirin and slept", "spans": json.dumps([[7, 14, "X"]])} for at in range(3)]
    rows[1]["spans"] = json.dumps([span])
    for policy in ("error", "keep"):
        with pytest.raises(UserError, match=r"line 2: the span .* --unlabelled=skip"):
            read(rows, unlabelled=policy)
    assert [text[0] for text in one_split(rows, unlabelled="skip").splits["dev"].texts] == ["0", "2"]


def test_a_slip_in_a_types_spelling_is_no_new_type():
    rows = [{"text": "a cat", "spans": json.dumps([[2, 5, label]])} for label in ("PET", "PET", "pet", "PET.")]
    assert entities_in(rows) == [("cat", "PET")] * 4


def test_the_rest_of_an_overlapped_span_is_not_taught_as_outside():
    words, target = words_of("a b c d e"), Annotation([Entity(0, 5, "X"), Entity(4, 7, "X")])
    assert taught_tags({"O": 0, "B-X": 1, "I-X": 2}, words, target).tolist() == [1, 2, 2, -1, 0]


def test_a_name_that_brat_breaks_at_a_line_end_is_one_entity(tmp_path):
    files = {
        "1.txt": "Ida\nBrook, left or right arm",
        "1.ann": "T1\tA 0 3;4 9\tIda Brook\nT2\tB 11 15;25 28\tleft arm\n",
    }
    assert entities_in(write_files(tmp_path / "a", files)) == [("Ida\nBrook", "A"), ("left", "B"), ("arm", "B")]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "a O\ncat B-X\n\n", True),
        ("a.jsonl", '{"tokens": ["a", "cat"], "ner_tags": ["O", "B-X"]}', True),
        ("a.jsonl", '{"text": "a cat", "label": [[2, 5, "X"]]}', True),
        ("a.jsonl", '{"text": "a cat", "label": ["x", "y", "z"], "entities": [[2, 5, "X"]]}', False),
        ("a.tsv", "text\tlabel\nshirt\tS\nhat\tM\ncoat\tL\nvest\tO\n", False),
    ],
)
def test_a_file_for_tagging_is_told_from_one_of_classes(name, content, expected, tmp_path):
    settings = DataSettings()
    assert is_for_tagging(Table(str(saved(tmp_path, content, name)), "train_file", settings), settings) == expected


def test_words_and_tags_may_be_lists_in_any_table(tmp_path):
    numbers, tag = list(map(NAMES.index, TAGS)), datasets.List(datasets.ClassLabel(names=NAMES))
    features = datasets.Features(tokens=datasets.List(datasets.Value("string")), ner_tags=tag)
    assert read(datasets.Dataset.from_dict({"tokens": [WORDS], "ner_tags": [numbers]}, features)) == (TEXT, SPANS)
    assert read([{"words": WORDS, "labels": TAGS}]) == (TEXT, SPANS)
    assert read(write_table(tmp_path / "a.csv", [(WORDS, np.array(TAGS))], ("tokens", "tags"))) == (TEXT, SPANS)
    write_files(tmp_path, {"a.tsv": f"text\ttags\n{TEXT}\t{' '.join(TAGS)}\n", "names.txt": "\n".join(NAMES)})
    assert read(tmp_path / "a.tsv") == (TEXT, SPANS)
    assert read([{"tokens": WORDS, "tags": numbers}], label_names=tmp_path / "names.txt") == (TEXT, SPANS)
    assert read([{"tokens": list("东京是"), "tags": ["B-LOC", "I-LOC", "O"]}]) == ("东京是", [(0, 2, "LOC")])


def test_spans_are_read_as_tools_export_them_and_count_from_the_very_start(tmp_path, capsys):
    text, spans = "  😀" + TEXT, [(start + 3, end + 3, label) for start, end, label in SPANS]
    keyed = [{"start": start, "end": end, "label": label} for start, end, label in spans]
    in_a_browser = [
        {"value": {"start": start + 1, "end": end + 1, "labels": [label], "text": text[start:end]}}
        for start, end, label in spans
    ]
    exports = [
        {"text": text, "label": [(start, end + 1, label) for start, end, label in spans]},
        {
            "text": text,
            "entities": [{"start_offset": start, "end_offset": end, "label": label} for start, end, label in spans],
        },
        {"text": text, "tokens": [{"text": "#"}], "spans": keyed, "answer": "accept"},
        {"data": {"text": text}, "annotations": [{"result": [*in_a_browser, {"value": {"choices": ["a"]}}]}]},
    ]
    for export in exports:
        assert read(write_files(tmp_path, {"a.json": json.dumps([export])}) / "a.json") == (text, spans)
    assert "count UTF-16 units" in capsys.readouterr().err
    assert read(write_table(tmp_path / "a.csv", [(text, {"entities": spans})], ("text", "annotations"))) == (
        text,
        spans,
    )
    notes = "".join(f"T{start}\t{label} {start} {end}\t{text[start:end]}\n" for start, end, label in spans)
    assert read(write_files(tmp_path / "brat.zip", {"1.txt": text, "1.ann": notes + "R1\tIn Arg1:T5 Arg2:T14\n"})) == (
        text,
        spans,
    )


def test_spans_that_overlap_or_cut_a_word_are_counted_and_named(capsys):
    spans = [(0, 8, "A"), (4, 8, "B"), (9, 12, "A")]
    data = one_split([{"text": "old dogs cats", "spans": json.dumps(spans)}])
    examples = data.splits["dev"]
    rows = data.rows("dev", RowEncoder(samples.tokenizer(), 16, "windows"))
    said = capsys.readouterr().err
    assert re.search(r"line 1: 1 span\(s\) overlap.*B 'dogs'", said) and re.search(
        r"line 1: 1 span\(s\) cut a token.*A 'cat'", said
    )
    assert examples.targets[0].entities == spans
    assert data.task.loss(data.decoder, examples).row_targets(rows)(np.arange(1), 7).tolist() == [[0, 2, 3, 0, 2, 0, 0]]


def test_byte_level_bpe_sees_words_as_in_running_text():
    tokenizer = tokenizers.byte_level()
    text, _ = read([{"tokens": ["the", "cat", "saw"], "tags": ["O", "B-X", "O"]}])
    rows = RowEncoder(tokenizer, 32, "windows")([text])
    assert rows.ids.tolist() == tokenizer.encode(["the cat saw"])[0].ids
    assert rows.words_of(0).tolist() == [[0, 3], [4, 7], [8, 11]]


@pytest.fixture(scope="module")
def tagger(files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    lines = (json.dumps({"note": text, "label": found_in(text)}) + "\n" for text in samples.sentences(400))
    given = {
        "train_file": write_files(folder, {"a.jsonl": "".join(lines)}) / "a.jsonl",
        "dev_file": None,
        "text_column": "note",
    }
    return folder, finetune(files, folder, task="tagging", **given, seq_length=16, learning_rate=1e-2, epochs=12)


def test_it_learns_beside_a_dictionary_and_its_run_is_scored_again(tagger):
    folder, scores = tagger
    assert scores["test"]["f1"] > 0.97 and scores["baseline"]["test"]["f1"] == 1
    assert scores["by_type"]["test"].keys() == {"animal", "tool"}
    assert 0.8 < scores["intervals"]["test"]["recall"][0] < 0.95  # A few dozen right answers prove no more.
    assert api.finetune(output_dir=folder, evaluate_only=True)["test"] == pytest.approx(scores["test"], abs=1e-6)
    assert "dictionary" in (folder / "report/report.md").read_text()


@pytest.mark.parametrize("show_text", [True, False])
def test_the_report_shows_mistakes_in_their_sentences(show_text, tagger, tmp_path):
    rows = [{"text": "the cat is near a saw.", "spans": json.dumps([(4, 7, "tool"), (11, 15, "place")])}]
    scores = api.finetune(
        init_from=tagger[0], evaluate_only=True, test_file=rows, output_dir=tmp_path, show_text=show_text
    )
    assert scores["test"]["f1"] == 0 and scores["by_type"]["test"]["place"]["examples"] == 1
    first, *others = csv.DictReader((tmp_path / "report/test_mistakes.csv").open())
    assert len(others) == 2
    if show_text:
        assert (first["true"], first["predicted"], first["text"]) == (
            "tool: cat",
            "animal: cat",
            "the [[cat]] is near a saw.",
        )
    else:
        assert " cat" not in (tmp_path / "report/report.md").read_text()


def test_predicting_gives_the_offsets_of_the_raw_text_as_transformers_and_the_export_do(tagger, judge, tmp_path):
    folder, texts = tagger[0], ["  The CAT is near a small Saw.", "", " ".join(samples.sentences(90, seed=5)), "the a"]
    ours = predictions(folder, input=write_table(tmp_path / "a.csv", [(text, 1) for text in texts], ("note", "id")))
    spans = [[(one["start"], one["end"], one["label"]) for one in row["entities"]] for row in ours]
    assert spans[:2] == [found_in(texts[0].lower()), []] and spans[:1] == judge(
        "entities", str(folder / "model"), texts[:1]
    )
    assert len(set(spans[2]) & set(found_in(texts[2]))) > 0.95 * len(spans[2]) and spans[2][-1][1] == len(texts[2]) - 1
    assert [one["text"] for one in ours[0]["entities"]] == ["CAT", "small Saw"]
    predictions(folder, input=tmp_path / "a.csv", output=tmp_path / "a.parquet")
    assert pyarrow.parquet.read_table(tmp_path / "a.parquet")["predicted_entities"].to_pylist() == [
        row["entities"] for row in ours
    ]
    signatures = tf.saved_model.load(api.export(model=folder, output_dir=tmp_path / "served")).signatures
    served = {
        name: values.numpy().tolist() for name, values in signatures["serving_default"](text=tf.constant(texts)).items()
    }
    for at, row in enumerate(ours):
        for name, values in served.items():
            own = [
                one.decode() if isinstance(one, bytes) else one
                for one, label in zip(values[at], served["label"][at], strict=True)
                if label
            ]
            assert own == pytest.approx([one[name] for one in row["entities"]], abs=1e-5)
    assert signatures["serving_default"](text=tf.constant([""]))["label"].shape == (1, 0)
    assert signatures["ids"](**signatures["tokenize"](text=tf.constant(["a cat"])))["tags"][0, 2] == "B-animal"
