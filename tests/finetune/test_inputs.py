"""How the texts that a saved model is run on are read. No model is needed, only its config."""

import contextlib

import pytest

from finetune.serving.inputs import InputSettings, given_rows, selector
from maskwright.errors import UserError


def texts(path, content, trained="text", **flags):
    path.write_text(content)
    rows, _ = given_rows(InputSettings(input=str(path), **flags), {"maskwright": {"text_column": trained}}, None)
    return [row.text("text_column") for row in rows]


def test_a_txt_with_columns_is_read_as_in_training_or_needs_its_column(tmp_path):
    path, content = tmp_path / "new.txt", "17\tThe cat sat.\n18\tThe saw cut.\n"
    with pytest.raises(UserError, match=r"looks like a table.*--text_column.* 0:1 for the whole line"):
        texts(path, content)
    assert texts(path, content, text_column="1") == texts(path, content, "1") == ["The cat sat.", "The saw cut."]
    assert texts(path, content, text_column="0:1") == ["17 The cat sat.", "18 The saw cut."]
    assert texts(path, "a\tcat\na saw\n") == ["a\tcat", "a saw"]


def test_a_model_that_was_fine_tuned_on_single_texts_takes_no_pair():
    config = {"maskwright": {"text_column": "text"}}
    with pytest.raises(UserError, match="takes no pair"):
        selector(InputSettings(text="a", text_pair="b"), config, contextlib.ExitStack())
    with pytest.raises(UserError, match="Give a string"):
        given_rows(InputSettings(), config, [("a", "b")])


def test_a_markdown_fence_gets_no_answer(tmp_path):
    assert texts(tmp_path / "new.csv", "```csv\ntext\nthe cat\nthe saw\n```\n") == ["the cat", "the saw"]


def test_stray_quotes_in_a_single_column_cost_no_answers(tmp_path):
    assert len(texts(tmp_path / "new.csv", 'text\n"two\nlines"\n"one, two\nand\nthree"\n')) == 2
    with pytest.raises(UserError, match="lines 2 to 4: quotes join"):
        texts(tmp_path / "new.csv", 'text\n"Best ever\nsecond\nit is 15"\n')
