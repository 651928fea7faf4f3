"""Everything that takes a path, on moto's S3 server. The same work on a local disk is the judge."""

import gzip
import itertools
import json
import os
import pathlib
import stat
import sys
import threading

import fsspec
import numpy as np
import pyarrow.parquet
import pytest

from benchmarks.s3_server import BUCKET, serving
from maskwright import api, storage
from maskwright.corpus.corpus import Corpus
from maskwright.corpus.settings import CorpusSettings
from maskwright.errors import Interrupted, UserError
from maskwright.storage import mirror
from maskwright.storage.overlap import Recent, overlapped
from maskwright.tables.files import find_files
from maskwright.training.checkpoints import Checkpoints
from pretrain.data.records import Records, read_records, with_plain_errors
from pretrain.data.source import Source
from pretrain.data.stream import Lanes
from tests import samples
from tests.commands import copy, during_step, logged, pretrain, terminate
from tests.events import events
from tests.pretrain.test_records import prepared, rows


@pytest.fixture(scope="module")
def running():
    with serving() as server:
        storage.systems.connected.cache_clear()
        yield server


@pytest.fixture
def server(running):
    running.set()
    return running


def test_patterns_match_what_they_match_on_a_disk(server, tmp_path):
    names = ["a.txt", "b[1].txt", ".c.txt", "d/e.txt", "d/f/g.txt", "d/f/h.csv", "d/.i/j.txt", "dd/k.txt"]
    for root, name in itertools.product((tmp_path, f"{BUCKET}/tree"), names):
        storage.write(f"{root}/{name}", b"text")
    fsspec.filesystem("s3").call_s3("put_object", Bucket="bucket", Key="tree/d/")  # as a console makes a folder
    for pattern in ["", "d", "d/", "*", "*/", "**", "**/*.txt", "d/**/g.*", "*/f", "d**", ".*", "*/.i/*", "b[1].txt"]:
        local, remote = (
            [path.removeprefix(str(root)) for path in find_files(f"{root}/{pattern}", "corpus")]
            for root in (tmp_path, f"{BUCKET}/tree")
        )
        assert local == remote, pattern
    assert len(find_files(f"{tmp_path}/a.txt,{BUCKET}/tree/a.txt", "corpus")) == 2
    storage.write(f"{BUCKET}/tree/[d]/e.txt", b"")
    storage.remove(f"{BUCKET}/tree/[d]")
    assert storage.children(f"{BUCKET}/tree") == [".c.txt", "a.txt", "b[1].txt", "d", "dd"]
    fsspec.filesystem("s3").pipe_file("bucket/tree/new", b"from another process")
    assert storage.read(f"{BUCKET}/tree/new", 5, 100) == b"another process"


def test_every_format_gives_the_same_documents_and_a_small_file_takes_one_request(server, tmp_path):
    texts, folder = samples.sentences(60), tmp_path / "text"
    folder.mkdir()
    for number, text in enumerate(texts[:20]):
        (folder / f"{number}.txt").write_text(text)
    (folder / "empty.txt").touch()
    (folder / "a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    (folder / "b.txt.gz").write_bytes(gzip.compress("\n".join(texts).encode()))
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), folder / "c.parquet")
    remote = copy(folder, f"{BUCKET}/formats")
    server.set()
    found = Corpus(remote, settings=CorpusSettings(corpus=remote, cache_dir=f"{BUCKET}/cache"))
    assert sum(one.path.endswith("/7.txt") for one in server.requests()) == 1
    local = Corpus(str(folder))
    assert list(found.scattered()) == list(local.scattered()) and found.fingerprint() == local.fingerprint()


def test_a_large_corpus_takes_a_request_a_block_and_its_held_out_text_is_read_once(server, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "SMALL", 0)
    monkeypatch.setattr(storage, "_recent", Recent(0))
    local = str(samples.write_corpus(tmp_path / "large.txt", [*samples.sentences(500), "long " * 9000] * 6))
    corpora = [Corpus(path, block_size=16384) for path in (local, copy(local, f"{BUCKET}/large.txt"))]
    source = Source(corpora[1])
    assert list(source.blocks()) == list(Source(corpora[0]).blocks())
    server.set()
    assert any(list(source.blocks())) and not server.requests()
    assert corpora[1].read(0) == corpora[0].read(0)
    assert [one.fetched for one in server.requests()] == [16384 + 2049]
    monkeypatch.setattr(storage, "_recent", Recent(1 << 24))
    server.set()
    assert list(corpora[1].each(range(corpora[1].blocks))) == list(map(corpora[0].read, range(corpora[0].blocks)))
    assert len(server.requests()) == 1
    ours, theirs = (next(Lanes([Source(one)], [1], samples.tokenizer(), 24, 0, 4).batches(8)) for one in corpora)
    assert np.array_equal(ours[0]["ids"], theirs[0]["ids"]) and ours[1] == theirs[1]


def test_records_are_written_and_read_as_on_a_disk_and_damage_is_found(server, files, tmp_path, monkeypatch):
    local, remote = prepared(files, tmp_path), prepared(files, f"{BUCKET}/records")
    shard = storage.read(f"{remote}/rows-000000.tfrecord")
    assert shard == (local / "rows-000000.tfrecord").read_bytes()
    place = {"size": 20, "first": 3000, "worker": 1, "workers": 4}
    assert rows([remote], 500, **place) == rows([local], 500, **place)
    graph = read_records([Records(remote)], [1], 8, 0, 0, native=True)._as_serialized_graph().numpy()
    assert b"TFRecordDatasetV2" in graph and b"PyFunc" not in graph
    monkeypatch.setattr(storage, "SMALL", 0)
    storage.write(f"{remote}/rows-000000.tfrecord", shard[:50] + b"damage" + shard[56:])
    with pytest.raises(UserError, match=r"^s3.*rows-000000.tfrecord is damaged"):
        next(with_plain_errors(read_records([Records(remote)], [1], 8, 0, 0)))


def test_a_stopped_run_with_failing_requests_ends_as_a_local_one_and_is_fine_tuned(server, files, tmp_path):
    flags = {"train_steps": 6, "save_every": 3, "log_every": 1, "eval_rows": 8}
    pretrain(files, tmp_path / "local", **flags)
    inputs = {name: copy(files / name, f"{BUCKET}/{name}") for name in ("corpus.txt", "vocab", "train.csv")}
    flags |= {"corpus": inputs["corpus.txt"], "tokenizer": inputs["vocab"], "profile_steps": 1}
    server.set(failing=0.05)
    with during_step(5, terminate), pytest.raises(Interrupted):
        pretrain(files, run := f"{BUCKET}/run", **flags)
    requests = server.requests()
    assert any(one.failed for one in requests)
    # Half of an empty answer is a whole one, so an upload that the server meant to spoil may not be repeated.
    spoiled = [one.failed for one in requests if one.uploaded > 0 and one.path.endswith(".jsonl")]
    assert spoiled.count(False) <= 2 <= len(spoiled)
    server.set()
    storage.remove(f"{run}/checkpoints/step-000000005")  # so that the logs are ahead, as after a kill
    pretrain(files, run, **flags)
    local, remote = tmp_path / "local", copy(run, tmp_path / "remote")
    assert len({(one / "checkpoints/step-000000006/model.safetensors").read_bytes() for one in (local, remote)}) == 1
    assert [line["loss"] for line in logged(run)] == [line["loss"] for line in logged(local)]
    assert list(remote.glob("tensorboard/plugins/profile/*/*.xplane.pb"))
    assert events(remote)["train/loss"] == events(local)["train/loss"]

    storage.write(recipe := f"{BUCKET}/tune.flags", b"--train_steps=1\n--baseline=false\n--xla=false\n--seq_length=16")
    tuning = {"init_from": run, "train_file": inputs["train.csv"], "tensorboard_text": True}
    api.finetune(flagfile=recipe, **tuning, output_dir=f"{BUCKET}/tuned")
    assert storage.children(f"{BUCKET}/tuned/tensorboard/report") and not os.path.exists("s3:")


def test_a_mirror_is_private_and_uploads_what_has_grown_in_the_background(server, monkeypatch):
    storage.write(f"{BUCKET}/logs/log", b"old ")
    uploaded, upload = threading.Event(), storage.upload
    monkeypatch.setattr(storage, "upload", lambda *paths: (upload(*paths), uploaded.set()))
    monkeypatch.setattr(mirror, "LEAST_PAUSE", 0.01)
    server.set()
    with mirror.Mirror(f"{BUCKET}/logs", ["log"], live=True) as folder:
        assert stat.S_IMODE(os.stat(folder).st_mode) == 0o700
        storage.append(f"{folder}/log", b"new")
        assert uploaded.wait(60) and storage.read(f"{BUCKET}/logs/log") == b"old new"
    assert sum(one.method == "PUT" for one in server.requests()) == 1 and not pathlib.Path(folder).exists()


def test_each_mistake_gets_its_message_and_loses_nothing(server, monkeypatch):
    storage.write(path := f"{BUCKET}/kept/step-000000001/state.json", b"older")
    for attempt in (lambda: Corpus("s3://mistyped/*.txt"), lambda: storage.write("s3://mistyped/file", b"")):
        with pytest.raises(UserError, match="There is no bucket s3://mistyped"):
            attempt()
    server.set(denied="PUT")
    with pytest.raises(UserError, match="access is denied"):
        storage.write(path, b"newer")
    assert storage.read(path) == b"older"
    server.set(denied="GET")
    with pytest.raises(UserError, match="access is denied"):  # and it is not passed over as damaged
        Checkpoints(f"{BUCKET}/kept").open(1)
    monkeypatch.setattr(storage.systems, "connected", storage.systems.connected.__wrapped__)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(UserError, match=r"no valid credentials.*AWS_ACCESS_KEY_ID"):
        storage.exists(path)
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3")
    with pytest.raises(UserError, match=r"pip install '\.\[s3\]'"):
        storage.exists(path)


def test_calls_overlap_keep_their_order_and_may_be_nested():
    together = threading.Barrier(8, timeout=60)
    assert list(overlapped(lambda item: (together.wait(), item)[1], range(8))) == list(range(8))
    assert sum(overlapped(lambda _: sum(overlapped(abs, range(3))), range(200), ahead=200)) == 600
