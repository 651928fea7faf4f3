import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetune import examples
from finetune.batches import Encoded, best_widths, training_batches
from finetune.settings import FinetuneSettings
from finetune.splits import stratified
from maskwright.errors import UserError
from tests import samples

ROWS = [("one", "a"), ("two", "b"), ("three", "a"), ("four", "b")]


def load(folder, train, dev=ROWS, header=("text", "label"), **flags):
    paths = {
        name: str(samples.write_table(folder / f"{name}.csv", rows, header))
        for name, rows in [("train_file", train), ("dev_file", dev)]
    }
    return examples.load(FinetuneSettings(output_dir="x", init_from="x", **paths, **flags))


@pytest.mark.parametrize("header", [None, ("sentence", "class")])
def test_columns_by_index_read_alike_with_or_without_a_header(header, tmp_path):
    data = load(tmp_path, ROWS, header=header, text_column="0", label_column="1")
    assert [(example.text, example.label) for example in data.splits["train"]] == ROWS


def test_labels_that_differ_in_case_are_one_class_and_numbers_keep_their_order(tmp_path):
    assert load(tmp_path, [*ROWS, ("five", " A "), ("six", "b."), ("seven", "ｂ")]).labels == ["a", "b"]
    numbered = [("x", "10"), ("y", "9"), ("z", "9"), ("w", "9.0")]
    assert load(tmp_path, numbered, numbered).labels == ["9", "10"]


@pytest.mark.parametrize(
    ("train", "dev", "message"),
    [
        ([*ROWS, ("", "a")], ROWS, "line 6: there is no text"),
        ([("x", ""), *ROWS, ("y", " ")], ROWS, "lines 2, 7: there is no label"),
        (ROWS[:1], ROWS[:1], "1 distinct value"),
        (ROWS, [("x", "c")], "line 2: the label 'c' never occurs in training"),
        ([], ROWS, "has no rows"),
    ],
)
def test_bad_rows_are_named(train, dev, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load(tmp_path, train, dev)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("stuvwxyz")), max_size=40), st.floats(0.05, 0.95))
def test_a_split_keeps_groups_whole_and_every_class_in_training(rows, fraction):
    labels, groups = [label for label, _ in rows], [group for _, group in rows]
    held = stratified(labels, groups, fraction, seed=0)
    kept = set(range(len(rows))) - held
    assert {labels[row] for row in kept} == set(labels)
    assert not {groups[row] for row in kept} & {groups[row] for row in held}


@given(st.integers(1, 70), st.integers(1, 9))
def test_each_epoch_has_every_example_once_in_a_few_shapes(count, size):
    encoded = Encoded.of(samples.sentences(count), samples.tokenizer(), 20)
    widths = best_widths(encoded.lengths, 20)
    batches = training_batches(encoded, np.arange(count), size, widths, 0, None)
    assert len(widths) <= 3
    for _ in range(2):
        seen = []
        for batch, _ in itertools.islice(batches, -(-count // size)):
            assert batch["ids"].shape in [(size, width) for width in widths]
            for ids, real, target in zip(batch["ids"], batch["segment_ids"] == 1, batch["targets"], strict=True):
                if real.any():
                    assert np.array_equal(ids[real], encoded.ids[target])
                    seen.append(target)
        assert sorted(seen) == list(range(count))
