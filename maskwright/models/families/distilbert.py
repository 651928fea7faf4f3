"""DistilBERT (Sanh et al. 2019): BERT under other names, without token types."""

import dataclasses

from maskwright.models.families import bert
from maskwright.models.heads import Config

_LAYER = "distilbert.transformer.layer.{}"


def _in_common_terms(config: Config) -> Config:
    return bert.with_options(
        config,
        hidden_size=config["dim"],
        num_hidden_layers=config["n_layers"],
        num_attention_heads=config["n_heads"],
        intermediate_size=config["hidden_dim"],
        hidden_act=config["activation"],
        hidden_dropout_prob=config["dropout"],
        attention_probs_dropout_prob=config["attention_dropout"],
        attention_output_dropout=0.0,
        classifier_dropout=config["seq_classif_dropout"],
        layer_norm_eps=1e-12,
        type_vocab_size=0,
        pooler_activation="relu",
    )


DISTILBERT = dataclasses.replace(
    bert.BERT,
    name="DistilBert",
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
    names={
        **bert.names("distilbert"),
        "layers.{}.qkv": tuple(f"{_LAYER}.attention.{part}_lin" for part in "qkv"),
        "layers.{}.attention_output": f"{_LAYER}.attention.out_lin",
        "layers.{}.attention_norm": f"{_LAYER}.sa_layer_norm",
        "layers.{}.expand": f"{_LAYER}.ffn.lin1",
        "layers.{}.contract": f"{_LAYER}.ffn.lin2",
        "layers.{}.output_norm": f"{_LAYER}.output_layer_norm",
        "transform": "vocab_transform",
        "transform_norm": "vocab_layer_norm",
        "output": "vocab_projector",
        "decoder": "vocab_projector",
        "pooler": "pre_classifier",
    },
    dropout_keys=("dropout", "attention_dropout"),
    head_dropout_key="seq_classif_dropout",
    in_common_terms=_in_common_terms,
    fixed={},
)
