"""ELECTRA (Clark et al. 2020): BERT's encoder, with embeddings that may be narrower than its layers."""

import dataclasses

from maskwright.models.families import bert
from maskwright.models.heads import DISCRIMINATOR, Config, Encoder, TokenClassifier
from maskwright.models.layers import ACTIVATIONS, Dense, Scope

_SIZES = {"embedding_size": 128, "hidden_size": 256, "num_attention_heads": 4, "intermediate_size": 1024}
_HEAD_OPTIONS = {"lm_activation": "gelu", "pooler_activation": "gelu", "drops_before_pooler": True}


def _discriminator(scope: Scope, config: Config, encoder: Encoder) -> TokenClassifier:
    """Build the head that gives each token one logit, for having been replaced."""
    hidden, activation = config["hidden_size"], ACTIVATIONS[config["hidden_act"]]
    dense = Dense(scope / "detector", hidden, hidden)
    return TokenClassifier(encoder, lambda x: activation(dense(x)), 0.0, Dense(scope / "verdict", hidden, 1))


ELECTRA = dataclasses.replace(
    bert.BERT,
    name="Electra",
    prefix="electra",
    defaults=bert.DEFAULTS | _SIZES,
    heads={**bert.BERT.heads, DISCRIMINATOR: _discriminator},
    names={
        **bert.names("electra"),
        "widen": "electra.embeddings_project",
        "transform": "generator_predictions.dense",
        "transform_norm": "generator_predictions.LayerNorm",
        "output": "generator_lm_head",
        "decoder": "generator_lm_head",
        "detector": "discriminator_predictions.dense",
        "verdict": "discriminator_predictions.dense_prediction",
        "pooler": "classifier.dense",
        "classifier": "classifier.out_proj",
    },
    in_common_terms=lambda config: bert.with_options(config, embedding_width=config["embedding_size"], **_HEAD_OPTIONS),
)
