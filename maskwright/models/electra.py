"""ELECTRA (Clark et al. 2020): BERT's encoder, with embeddings that may be narrower than its layers."""

from maskwright.models import bert
from maskwright.models.family import Config, Family, Head
from maskwright.models.heads import Classifier, MaskedLM
from maskwright.models.layers import gelu
from maskwright.models.scope import Scope


def _encoder(scope: Scope, config: Config) -> bert.Encoder:
    return bert.Encoder(scope, config, config["embedding_size"])


def _masked_lm(scope: Scope, config: Config) -> MaskedLM:
    return bert.masked_lm_on(_encoder(scope, config), scope, config, gelu)


def _classifier(scope: Scope, config: Config) -> Classifier:
    return bert.classifier_on(_encoder(scope, config), scope, config, gelu, drop_first=True)


ELECTRA = Family(
    prefix="electra",
    defaults={
        **bert.DEFAULTS,
        "embedding_size": 128,
        "hidden_size": 256,
        "num_attention_heads": 4,
        "intermediate_size": 1024,
    },
    heads={
        "masked_lm": Head("ElectraForMaskedLM", _masked_lm),
        "classifier": Head("ElectraForSequenceClassification", _classifier),
    },
    names={
        **bert.encoder_names("electra"),
        "widen": "electra.embeddings_project",
        "transform": "generator_predictions.dense",
        "transform_norm": "generator_predictions.LayerNorm",
        "output": "generator_lm_head",
        "pooler": "classifier.dense",
        "classifier": "classifier.out_proj",
    },
    dropout_keys=bert.DROPOUT_KEYS,
    fixed=bert.FIXED,
)
