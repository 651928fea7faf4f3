"""A saved model as any export has it: a function of Transformers' inputs."""

from __future__ import annotations

import dataclasses

from finetune.forward import logits_of
from finetune.serving.inputs import takes_pairs
from finetune.serving.predictor import Predictor
from finetune.tasks.choosing import is_fine_tuned
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.models.heads import EMBEDDER
from maskwright.models.spec import ModelSpec
from maskwright.runtime import tf

INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_ROWS_AT_ONCE = 32


@dataclasses.dataclass(frozen=True)
class Served:
    predictor: Predictor
    takes_pairs: bool = False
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
        return cls(Predictor.load(repo, _ROWS_AT_ONCE, seq_length=length), takes_pairs(repo.json("config.json")))

    @property
    def gives_vectors(self) -> bool:
        return self.predictor.model.head is EMBEDDER

    def outputs(self, ids: tf.Tensor, mask: tf.Tensor, types: tf.Tensor | None = None, long: bool = False) -> tf.Tensor:
        """The model's outputs. Some tokenizers pad on the left, so real tokens move to the front and then back."""
        length = tf.shape(ids)[1]
        order = tf.math.top_k(mask * length - tf.range(length), length).indices
        given = {"ids": ids, "segment_ids": mask, "type_ids": mask * 0 if types is None else types}
        batch = {name: tf.gather(value, order, batch_dims=1) for name, value in given.items()}
        batch["unpooled"] = tf.cast(tf.range(length) < self.unpooled, tf.int32)
        found = logits_of(self.predictor.model, batch, long)
        return tf.gather(found, tf.math.top_k(-order, length).indices, batch_dims=1) if found.shape.rank == 3 else found


def _pooled(spec: ModelSpec, pooling: str | None, flag: str) -> ModelSpec:
    assert spec.definition
    if not pooling or spec.definition.pooling == (pooling,):
        return spec
    if spec.is_embedder:
        say(f"--pooling={pooling} is not how {flag} was trained, so these are its plain states.")
    return spec.redefined(pooling=(pooling,), modules=(), kept_width=None)
