import itertools
import shutil
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

from maskwright.corpus.corpus import Corpus
from maskwright.errors import Interrupted, UserError
from pretrain.data.records import Records, read_records
from pretrain.data.source import Source
from pretrain.prepare import PrepareSettings, prepare
from tests import samples
from tests.commands import during_step, logged, pretrain, terminate, weights
from tests.models import assert_close


def prepared(files, folder, **flags):
    usual = {"corpus": str(files / "corpus.txt"), "seq_length": 24, "shard_mb": 0.01, "workers": 1}
    usual["drop_duplicates"] = False
    prepare(PrepareSettings(tokenizer=str(files / "vocab"), output_dir=str(folder), **usual | flags))
    return folder


@pytest.fixture(scope="module")
def folder(files, tmp_path_factory):
    return prepared(files, tmp_path_factory.mktemp("records"))


def rows(folders, count, size=8, first=0, seed=0, shares=(1.0,), **place):
    dataset = read_records([Records(str(folder)) for folder in folders], shares, size, seed, first, **place)
    pairs = (
        zip(batch["row"].tolist(), map(tuple, batch["ids"].tolist()), strict=True)
        for batch in dataset.as_numpy_iterator()
    )
    return dict(itertools.islice(itertools.chain.from_iterable(pairs), count))


def test_shards_are_standard_tfrecords_with_all_the_training_text_for_any_number_of_workers(files, folder, tmp_path):
    shards = sorted(folder.glob("*.tfrecord"))
    examples = map(tf.train.Example.FromString, tf.data.TFRecordDataset(list(map(str, shards))).as_numpy_iterator())
    ids = np.frombuffer(b"".join(example.features.feature["ids"].bytes_list.value[0] for example in examples), "<i4")
    source = Source(Corpus(str(files / "corpus.txt")))
    expected = samples.tokenizer().split(source.training(samples.sentences(600))).ids
    assert len(shards) > 2 and Counter(ids[ids > 4].tolist()) == Counter(expected.tolist())
    prepared(files, tmp_path, workers=2)
    assert [path.read_bytes() for path in sorted(tmp_path.glob("*.tfrecord"))] == [path.read_bytes() for path in shards]


def test_each_epoch_has_every_row_once_in_a_new_order(folder):
    total = sum(Records(str(folder)).files.values())
    read = list(rows([folder], 96 * 16 * 2, size=96).values())
    by_block = np.array(read).reshape(2, 16, 96, 24).transpose(0, 2, 1, 3).reshape(-1, 24)
    first, second = (list(map(tuple, by_block[at : at + total].tolist())) for at in (0, total))
    assert first != second and Counter(first) == Counter(second)
    assert sum(id_ != 0 for row in first for id_ in row) == Records(str(folder)).manifest["tokens"]


def test_a_row_is_the_same_for_any_batch_size_start_and_workers_and_no_python_runs(folder):
    whole = rows([folder], 3400)
    assert rows([folder], 40, seed=1).items() - whole.items()
    shares = [rows([folder], 100, size=20, first=3000, worker=worker, workers=4) for worker in range(4)]
    assert dict(itertools.chain(*(share.items() for share in shares))) == {row: whole[row] for row in range(3000, 3400)}
    graph = tf.compat.v1.GraphDef.FromString(
        read_records([Records(str(folder))], [1], 8, 0, 0)._as_serialized_graph().numpy()
    )
    operations = {
        node.op for node in itertools.chain(graph.node, *(function.node_def for function in graph.library.function))
    }
    assert "TFRecordDatasetV2" in operations and not [
        name for name in operations if "PyFunc" in name or "Generator" in name
    ]


@pytest.mark.parametrize(("shares", "expected"), [((0.999, 0.001), 48), ((0.05, 0.25, 0.7), 12_000)])
def test_folders_of_records_mix_by_weight_however_small(shares, expected, files, folder, tmp_path):
    text = samples.write_corpus(tmp_path / "commas.txt", ["," * 22] * 160)
    commas = prepared(files, tmp_path / "commas", corpus=str(text), strip_markup=False)
    folders = [folder, commas, folder][: len(shares)]
    mixed = rows(folders, 48_000, size=960, shares=shares)
    assert sum(row[1] == samples.ENTRIES.index(",") for row in mixed.values()) == expected
    assert rows(folders, 99, first=8000, shares=shares, worker=1, workers=2).items() < mixed.items()


def test_a_run_on_remote_records_learns_and_resumes_exactly(files, tmp_path):
    remote = prepared(files, "memory://records/rows")
    flags = {
        "corpus": remote,
        "tokenizer": remote,
        "seq_length": None,
        "train_steps": 20,
        "learning_rate": 1e-2,
        "eval_every": 10,
    }
    pretrain(files, tmp_path / "unbroken", **flags)
    with during_step(7, terminate), pytest.raises(Interrupted):
        pretrain(files, tmp_path / "stopped", **flags)
    pretrain(files, tmp_path / "stopped", **flags)
    assert_close(weights(tmp_path / "stopped/model"), weights(tmp_path / "unbroken/model"), 0)
    _, early, late = (line["eval_loss"] for line in logged(tmp_path / "unbroken"))
    assert late < early


def test_records_that_do_not_fit_are_refused(files, folder, tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(reversed(samples.ENTRIES)))
    cut = shutil.copytree(folder, tmp_path / "cut")
    (cut / "rows-000001.tfrecord").write_bytes(b"")
    for changes, message in [
        ({"seq_length": 32}, "Give --seq_length=24"),
        ({"tokenizer": tmp_path / "vocab.txt"}, "prepared with another tokenizer"),
        ({"corpus": cut}, "rows-000001.tfrecord is missing or truncated"),
        ({"corpus": folder / "rows-000000.tfrecord"}, "the whole folder"),
        ({"corpus": f"{folder},{files / 'corpus.txt'}"}, "mixes records with text"),
    ]:
        with pytest.raises(UserError, match=message):
            pretrain(files, tmp_path / "out", **{"corpus": folder} | changes)
    with pytest.raises(UserError, match="holds other records"):
        prepared(files, folder, seq_length=32)
