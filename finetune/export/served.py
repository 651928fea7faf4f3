"""A saved model as any export has it: a function of Transformers' inputs."""

from __future__ import annotations

import dataclasses

from finetune.forward import logits_of, tokens_of
from finetune.portable import onnx_folder
from finetune.serving.inputs import may_take_pairs, takes_pairs
from finetune.serving.predictor import Predictor
from finetune.tasks.choosing import is_fine_tuned
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.models.dropout import Dropout
from maskwright.models.heads import EMBEDDER, SPANS
from maskwright.models.spec import ModelSpec
from maskwright.runtime import tf

INPUTS = tuple(onnx_folder.INPUTS)
_ROWS_AT_ONCE = 32


@dataclasses.dataclass(frozen=True)
class Served:
    predictor: Predictor
    takes_pairs: bool | None = False  # A model from elsewhere does not say.
    prompt: str = ""  # It comes before each text.
    unpooled: int = 0  # This many of a row's first tokens are left out of its vector.

    @classmethod
    def open(cls, repo: Repo, length: int | None, pooling: str | None) -> Served:
        if not is_fine_tuned(repo):
            spec = _pooled(ModelSpec.saved(repo).embedding(), pooling, repo.flag)
            assert spec.definition
            unpooled = spec.definition.unpooled(spec.tokenizer, prompt := spec.definition.prompt())
            return cls(Predictor.of_vectors(spec, _ROWS_AT_ONCE, length), prompt=prompt, unpooled=unpooled)
        if pooling not in (None, "mean"):
            raise UserError(
                f"--pooling={pooling} is for an encoder, and {repo.flag} pools as it was fine-tuned. Drop it."
            )
        pairs = takes_pairs(config := repo.json("config.json")) or (None if may_take_pairs(config) else False)
        return cls(Predictor.load(repo, _ROWS_AT_ONCE, seq_length=length), pairs)

    @property
    def gives_vectors(self) -> bool:
        return self.predictor.model.head is EMBEDDER

    def outputs(self, ids: tf.Tensor, mask: tf.Tensor, types: tf.Tensor | None = None, long: bool = False) -> tf.Tensor:
        return next(iter(self.named_outputs(ids, mask, types, long).values()))

    def named_outputs(
        self, ids: tf.Tensor, mask: tf.Tensor, types: tf.Tensor | None = None, long: bool = False
    ) -> dict[str, tf.Tensor]:
        """Return the model's outputs, and then those that clients of Transformers look for.

        Some tokenizers pad on the left, so real tokens move to the front and then back.
        """
        length = tf.shape(ids)[1]
        order = tf.math.top_k(mask * length - tf.range(length), length).indices
        given = {"ids": ids, "segment_ids": mask, "type_ids": mask * 0 if types is None else types}
        batch = {name: tf.gather(value, order, batch_dims=1) for name, value in given.items()}
        batch["unpooled"] = tf.cast(tf.range(length) < self.unpooled, tf.int32)
        model, back = self.predictor.model, tf.math.top_k(-order, length).indices
        if self.gives_vectors:
            states = model.network.states(tokens := tokens_of(model, batch, long), Dropout())
            vectors = model.network.pooled(states, tokens, 1)[:, 0]
            return {"embeddings": vectors, "last_hidden_state": tf.gather(states, back, batch_dims=1)}
        logits = logits_of(model, batch, long)
        logits = tf.gather(logits, back, batch_dims=1) if logits.shape.rank == 3 else logits
        ends = {"start_logits": logits[..., 0], "end_logits": logits[..., 1]} if model.head is SPANS else {}
        return {"logits": logits} | ends


def _pooled(spec: ModelSpec, pooling: str | None, flag: str) -> ModelSpec:
    assert spec.definition
    if not pooling or spec.definition.pooling == (pooling,):
        return spec
    if spec.is_embedder:
        say(f"--pooling={pooling} is not how {flag} was trained, so these are its plain states.")
    return spec.redefined(pooling=(pooling,), modules=(), kept_width=None)
