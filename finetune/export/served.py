"""A saved model as any export has it: a function of Transformers' inputs."""

from __future__ import annotations

import dataclasses

from finetune.data.rows import RowEncoder
from finetune.serving.predictor import Predictor, outputs_of, takes_pairs
from finetune.tasks import is_fine_tuned
from finetune.tasks.task import Task
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.models.dropout import Dropout
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from maskwright.runtime import tf

INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_ROWS_AT_ONCE = 32


@dataclasses.dataclass(frozen=True)
class Served:
    predictor: Predictor
    task: Task | None = None  # none for an encoder
    takes_pairs: bool = False
    prompt: str = ""  # comes before each text
    unpooled: int = 0  # of its first tokens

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
        predictor = Predictor.load(repo, _ROWS_AT_ONCE, seq_length=length)
        return cls(predictor, predictor.task, takes_pairs(repo.json("config.json")))

    @property
    def model(self) -> Model:
        return self.predictor.model

    @property
    def encoder(self) -> RowEncoder:
        return self.predictor.encoder

    def outputs(self, ids: tf.Tensor, mask: tf.Tensor, types: tf.Tensor | None = None, long: bool = False) -> tf.Tensor:
        """Real tokens move to the left, for the tokenizers that pad there. Their own outputs move back."""
        length = tf.shape(ids)[1]
        order = tf.math.top_k(mask * length - tf.range(length), length).indices
        given = {"ids": ids, "segment_ids": mask, "type_ids": mask * 0 if types is None else types}
        batch = {name: tf.gather(value, order, batch_dims=1) for name, value in given.items()}
        batch["unpooled"] = tf.cast(tf.range(length) < self.unpooled, tf.int32)
        found = outputs_of(self.model, batch, Dropout(), long)
        return tf.gather(found, tf.math.top_k(-order, length).indices, batch_dims=1) if found.shape.rank == 3 else found

    def answers(self, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.task.served(outputs) if self.task else {"embeddings": outputs}


def _pooled(spec: ModelSpec, pooling: str | None, flag: str) -> ModelSpec:
    assert spec.definition
    if not pooling or spec.definition.pooling == (pooling,):
        return spec
    if spec.is_embedder:
        say(f"warning: --pooling={pooling} is not how {flag} was trained, so these are its plain states.")
    return spec.redefined(pooling=(pooling,), modules=(), kept_width=None)
