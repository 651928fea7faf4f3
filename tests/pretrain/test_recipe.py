"""The choices that make a step teach more."""

import numpy as np
import pytest
from tensorflow.tsl.profiler.protobuf import xplane_pb2

from maskwright import storage
from maskwright.corpus.corpus import Corpus
from maskwright.errors import Interrupted
from maskwright.hardware.cluster import Cluster
from maskwright.models.heads import MASKED_LM
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from maskwright.training.objective import at
from pretrain import cooccurrence
from pretrain.data.mixture import Mixture
from pretrain.data.source import Source
from pretrain.objectives.masking import Masking
from pretrain.objectives.mlm import MaskedLanguageModelling
from tests import samples
from tests.commands import during_step, logged, pretrain, terminate, weights
from tests.models import assert_close, packed, tiny


@pytest.mark.parametrize(("progress", "rate"), [(0, 0.4), (0.5, 0.25), (1, 0.1)])
def test_the_masking_rate_follows_the_run(progress, rate, files):
    objective = MaskedLanguageModelling(tiny(files, "bert"), Masking(0.4, final_rate=0.1))
    batch = objective.prepare(at(progress, packed(rows=300, length=48)))
    tokenizer, chosen = samples.tokenizer(), batch["labels"] != -100
    assert np.sum(chosen) / tokenizer.ordinary[batch["ids"]].sum() == pytest.approx(rate, abs=0.01)


def test_the_whole_recipe_resumes_bit_for_bit_and_a_trace_is_written(files, tmp_path):
    flags = {"optimizer": "muon", "schedule": "wsd", "mask_rate": 0.4, "final_mask_rate": 0.1}
    flags |= {"train_steps": 6, "log_every": 1, "dropout": 0.1, "eval_rows": 8}
    pretrain(files, tmp_path / "whole", **flags, profile_steps=2)
    with during_step(3, terminate), pytest.raises(Interrupted):
        pretrain(files, tmp_path / "broken", **flags)
    pretrain(files, tmp_path / "broken", **flags)
    assert_close(*(weights(tmp_path / run / "checkpoints/step-000000006") for run in ("broken", "whole")), 0)

    (trace,) = (tmp_path / "whole/tensorboard/plugins/profile").glob("*/*.xplane.pb")
    planes = xplane_pb2.XSpace.FromString(trace.read_bytes()).planes
    names = [
        plane.event_metadata[one.metadata_id].name for plane in planes for line in plane.lines for one in line.events
    ]
    assert names.count("train") == 2
    assert any("MatMul" in name for name in names)


def test_tokens_with_like_neighbours_start_alike_and_the_same_each_time(files):
    tokenizer, mixture = samples.tokenizer(), Mixture([Source(Corpus(str(files / "corpus.txt")))], [1.0], None)
    models = [Model(ModelSpec.new(str(files / "modernbert.json"), tokenizer), MASKED_LM) for _ in range(2)]
    for model in models:
        cooccurrence.start(MaskedLanguageModelling(model, Masking()), mixture, Cluster(), None)
    assert_close(models[0].export(), models[1].export(), 0)
    table, bias = (models[0].variables[name].numpy() for name in ("words.weight", "output.bias"))
    kinds = (["cat", "dog", "saw", "drill"], ["the", "a", "old", "small"])
    nouns, others = (table[[tokenizer.vocabulary[word] for word in kind]] for kind in kinds)
    assert min((nouns @ nouns.T).min(), (others @ others.T).min()) > (nouns @ others.T).max()
    assert bias[tokenizer.vocabulary["."]] > bias[tokenizer.vocabulary["cat"]] > bias[tokenizer.vocabulary[","]]


@pytest.mark.parametrize("length", [{"train_steps": 50, "patience": 2}, {"train_steps": 8}])
def test_a_run_ends_with_its_best_weights_and_step_0_is_logged(length, files, tmp_path, monkeypatch, capsys):
    scores = iter([0, 1, 3, 2, 2.5])
    monkeypatch.setattr(MaskedLanguageModelling, "score", lambda *_: next(scores))
    flags = length | {"eval_every": 2, "eval_rows": 8, "cooccurrence": True}
    for _ in range(2):
        pretrain(files, tmp_path, **flags)
        lines = logged(tmp_path)
        assert [line["step"] for line in lines] == [0, 2, 4, 6, 8] and lines[0].keys() == lines[1].keys()
        assert_close(weights(tmp_path / "model"), weights(tmp_path / "checkpoints/step-000000004"), 0)
    assert ("no evaluation since step 4" in capsys.readouterr().err) == ("patience" in length)


def test_a_modernbert_from_counts_begins_by_attending_to_its_neighbours(files, tmp_path):
    import torch
    import transformers

    mixture = Mixture([Source(Corpus(str(files / "corpus.txt")))], [1.0], None)
    model = Model(ModelSpec.new("modernbert-tiny", samples.tokenizer()), MASKED_LM)
    cooccurrence.start(MaskedLanguageModelling(model, Masking()), mixture, Cluster(), None)
    storage.write_all(str(tmp_path / "model"), model.files())
    stock = transformers.AutoModel.from_pretrained(tmp_path / "model", attn_implementation="eager")
    ids = torch.tensor(np.random.default_rng(0).integers(5, len(samples.ENTRIES), (8, 40)))
    with torch.no_grad():
        layers = stock(ids, output_attentions=True).attentions
    offsets = [(weights[:, :, 20].mean(0).argmax(-1) - 20).tolist() for weights in layers]
    assert offsets[0][:2] == [-1, 1] and offsets[1] == offsets[2] == [-1, 1, -2, 2]
