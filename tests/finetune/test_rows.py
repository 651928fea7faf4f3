import dataclasses
import itertools

import numpy as np
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from finetune.batching.batcher import Batcher
from finetune.batching.encoder import RowEncoder
from maskwright.tokenizer import wordpiece
from tests import samples

TOKENIZER = samples.tokenizer()
TEXTS = st.lists(st.sampled_from(samples.ANIMALS), min_size=1, max_size=14).map(" ".join)


@given(st.one_of(TEXTS, st.tuples(TEXTS, TEXTS)), st.integers(8, 24))
def test_keeping_the_head_is_what_transformers_does(text, length):
    library = tokenizers.Tokenizer.from_str(TOKENIZER.definition)
    library.enable_truncation(length)
    (expected,), ours = library.encode_batch([text]), RowEncoder(TOKENIZER, length)([text])
    assert (ours.ids.tolist(), ours.type_ids.tolist()) == (expected.ids, expected.type_ids)
    assert ours.truncated[0] == bool(expected.overflowing)


def test_head_and_tail_keeps_both_ends():
    ids = RowEncoder(TOKENIZER, 10, "head_tail")(["cat cat " + "old " * 30 + "a a a a a dog"]).ids
    assert " ".join(map(TOKENIZER.token, ids)) == "[CLS] cat cat a a a a a dog [SEP]"


def test_the_cache_is_used_and_never_outlives_its_tokenizer(tmp_path, monkeypatch):
    texts, folder = samples.sentences(20), str(tmp_path)
    first = RowEncoder(TOKENIZER, 12, cache_dir=folder)(texts)
    (path,) = tmp_path.iterdir()
    with monkeypatch.context() as patch:
        patch.setattr(TOKENIZER, "spans", None)
        assert np.array_equal(RowEncoder(TOKENIZER, 12, cache_dir=folder)(texts).ids, first.ids)
    path.write_bytes(path.read_bytes()[:-40])
    assert np.array_equal(RowEncoder(TOKENIZER, 12, cache_dir=folder)(texts).ids, first.ids)
    other = wordpiece.learned(samples.ENTRIES[::-1], cased=False, strip_accents=False)
    for encoding in (RowEncoder(other, 12), RowEncoder(TOKENIZER, 9), RowEncoder(TOKENIZER, 12, "head_tail")):
        assert (
            dataclasses.replace(encoding, cache_dir=folder)(texts).ids.tolist()
            == encoding(texts).ids.tolist()
            != first.ids.tolist()
        )


@given(st.integers(1, 70), st.integers(1, 9))
def test_each_epoch_has_every_example_once_in_a_few_shapes(count, size):
    texts = samples.sentences(count)
    encoded = RowEncoder(TOKENIZER, 40)(texts)
    batcher = Batcher(encoded, lambda rows, width: rows, size, 40, 0, most_shapes=3)
    batches, widths = batcher(0), batcher.widths
    assert len(widths) <= 3 and not batcher.packs
    for _ in range(2):
        seen = []
        for batch, _ in itertools.islice(batches, -(-count // size)):
            assert batch["ids"].shape in [(size, width) for width in widths]
            for ids, real, target in zip(batch["ids"], batch["segment_ids"] == 1, batch["targets"], strict=True):
                if real.any():
                    assert ids[real].tolist() == TOKENIZER.encode([texts[target]])[0].ids
                    seen.append(target)
        assert sorted(seen) == list(range(count))
