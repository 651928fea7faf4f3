"""An embedding model is trained and scored by its own similarity, and served with the prompts that it learned."""

import numpy as np
import pytest
from scipy import special

from finetune.batching.batcher import Batcher
from finetune.objective import Compared
from finetune.serving.predictor import Predictor, embedding_spec
from maskwright.hardware.devices import Devices
from maskwright.models.dropout import Dropout
from maskwright.training.contrast import for_contrast
from maskwright.training.run_folder import find_model
from tests import samples
from tests.finetune.test_embedding import loaded
from tests.models import embedder, saved

TEXTS = samples.sentences(12)
SIMILARITIES = {
    "dot": lambda one, other: np.sum(one * other, axis=-1),
    "euclidean": lambda one, other: -np.linalg.norm(one - other, axis=-1),
    "manhattan": lambda one, other: -np.abs(one - other).sum(axis=-1),
}


def pairs(tmp_path, *more):
    rows = zip(TEXTS[:6], TEXTS[6:], *more, strict=True)
    return loaded(
        test_file=str(samples.write_table(tmp_path / "t.csv", rows, ("text1", "text2", "score")[: 2 + len(more)]))
    )


def predictor_of(model, data):
    predictor = Predictor.of(model, data.task, data.decoder, 12, Devices.one())
    return predictor, np.asarray(predictor.forward(predictor.encoder.prompted(TEXTS)))


@pytest.mark.parametrize("similarity", SIMILARITIES)
def test_pairs_and_searches_are_scored_by_the_models_own_similarity(similarity, files, tmp_path):
    scored, searched = pairs(tmp_path, range(6)), pairs(tmp_path)
    predictor, vectors = predictor_of(embedder(files, similarity=similarity), scored)
    expected = SIMILARITIES[similarity](vectors[:6, None], vectors[6:])
    found = [data.outputs(predictor.forward, predictor.encoder)["test"] for data in (scored, searched)]
    np.testing.assert_allclose(found[0][:, 0], expected.diagonal(), rtol=1e-4)
    assert [one.ids for one in found[1]] == [[TEXTS[6 + at] for at in np.argsort(-row)] for row in expected]


def test_a_model_for_the_dot_product_learns_by_it_and_stays_one(files, tmp_path):
    model, data = embedder(files, similarity="dot"), pairs(tmp_path)
    spec = embedding_spec(find_model("model", saved(model, tmp_path / "model")))
    assert for_contrast(spec).definition.similarity == "dot"
    (predictor, vectors), loss = predictor_of(model, data), data.task.loss(data.decoder, data.splits["test"])
    rows = loss.training_rows(predictor.encoder)
    batch, _ = next(Batcher(rows, loss.row_targets(rows), 8, 8, 0)(0))
    found = np.sum(loss(Compared(model, loss).vectors(batch, Dropout()), batch["targets"]))
    assert found == pytest.approx(-special.log_softmax(vectors[:6] @ vectors[6:].T, axis=1).trace(), rel=1e-4)


@pytest.mark.parametrize(
    "prompts", [{"prompts": {"query": "the ", "passage": "a "}}, {"prompts": {"any": "a "}, "default_prompt": "any"}]
)
def test_sentence_transformers_gives_queries_and_documents_the_prompts_of_training(prompts, files, judge, tmp_path):
    predictor, _ = predictor_of(model := embedder(files, **prompts), pairs(tmp_path))
    for role in ("query", "document"):
        ours = predictor.forward(predictor.encoder.prompted(TEXTS, role))
        np.testing.assert_allclose(judge("vectors", saved(model, tmp_path / "model"), TEXTS, role), ours, atol=1e-5)
