"""DistilBERT (Sanh et al. 2019): BERT under other names, without token types."""

import tensorflow as tf

from maskwright.models import bert
from maskwright.models.family import Config, Family, Head
from maskwright.models.heads import Classifier, MaskedLM
from maskwright.models.layers import ACTIVATIONS
from maskwright.models.scope import Scope

_LAYER = "distilbert.transformer.layer.{}"


def _as_bert(config: Config) -> Config:
    return config | {
        "hidden_size": config["dim"],
        "num_hidden_layers": config["n_layers"],
        "num_attention_heads": config["n_heads"],
        "intermediate_size": config["hidden_dim"],
        "hidden_act": config["activation"],
        "hidden_dropout_prob": config["dropout"],
        "attention_probs_dropout_prob": config["attention_dropout"],
        "attention_output_dropout": 0.0,
        "classifier_dropout": config["seq_classif_dropout"],
        "layer_norm_eps": 1e-12,
        "type_vocab_size": 0,
    }


def _masked_lm(scope: Scope, config: Config) -> MaskedLM:
    return bert.masked_lm_on(bert.Encoder(scope, config), scope, config, ACTIVATIONS[config["hidden_act"]])


def _classifier(scope: Scope, config: Config) -> Classifier:
    return bert.classifier_on(bert.Encoder(scope, config), scope, config, tf.nn.relu, drop_first=False)


DISTILBERT = Family(
    prefix="distilbert",
    defaults={
        "vocab_size": 30522,
        "dim": 768,
        "n_layers": 6,
        "n_heads": 12,
        "hidden_dim": 3072,
        "activation": "gelu",
        "dropout": 0.1,
        "attention_dropout": 0.1,
        "seq_classif_dropout": 0.2,
        "max_position_embeddings": 512,
        "initializer_range": 0.02,
    },
    heads={
        "masked_lm": Head("DistilBertForMaskedLM", _masked_lm),
        "classifier": Head("DistilBertForSequenceClassification", _classifier),
    },
    names={
        "words": "distilbert.embeddings.word_embeddings",
        "positions": "distilbert.embeddings.position_embeddings",
        "embedding_norm": "distilbert.embeddings.LayerNorm",
        "layers.{}.qkv": tuple(f"{_LAYER}.attention.{part}_lin" for part in "qkv"),
        "layers.{}.attention_output": f"{_LAYER}.attention.out_lin",
        "layers.{}.attention_norm": f"{_LAYER}.sa_layer_norm",
        "layers.{}.expand": f"{_LAYER}.ffn.lin1",
        "layers.{}.contract": f"{_LAYER}.ffn.lin2",
        "layers.{}.output_norm": f"{_LAYER}.output_layer_norm",
        "transform": "vocab_transform",
        "transform_norm": "vocab_layer_norm",
        "output": "vocab_projector",
        "pooler": "pre_classifier",
        "classifier": "classifier",
    },
    decoder="vocab_projector",
    dropout_keys=("dropout", "attention_dropout"),
    head_dropout_key="seq_classif_dropout",
    fixed={"tie_word_embeddings": True},
    in_common_terms=_as_bert,
)
