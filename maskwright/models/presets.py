"""Named model shapes. What a preset leaves out is Transformers' default, and the tokenizer sets `vocab_size`."""

import functools
from typing import Any


def _shape(model_type: str, layers: int, hidden: int, heads: int, inner: int, **rest: Any) -> dict[str, Any]:
    sizes = {"num_hidden_layers": layers, "hidden_size": hidden, "num_attention_heads": heads}
    return {"model_type": model_type, **sizes, "intermediate_size": inner, **rest}


_modern = functools.partial(_shape, "modernbert", classifier_pooling="mean")

PRESETS = {
    # Devlin et al. 2019, and Turc et al. 2019 for the small ones
    "bert-tiny": _shape("bert", 2, 128, 2, 512),
    "bert-mini": _shape("bert", 4, 256, 4, 1024),
    "bert-small": _shape("bert", 4, 512, 8, 2048),
    "bert-base": _shape("bert", 12, 768, 12, 3072),
    "bert-large": _shape("bert", 24, 1024, 16, 4096),
    # Clark et al. 2020
    "electra-small": _shape("electra", 12, 256, 4, 1024, embedding_size=128),
    "electra-base": _shape("electra", 12, 768, 12, 3072, embedding_size=768),
    "electra-large": _shape("electra", 24, 1024, 16, 4096, embedding_size=1024),
    # Ours, for a CPU
    "electra-tiny": _shape(
        "electra", 2, 128, 4, 384, embedding_size=128, initializer_range=0.05, start_with_neighbours=True
    ),
    # Ours. A narrow window teaches a short run word order far sooner, and narrow layers want larger first weights.
    "modernbert-tiny": _modern(3, 128, 4, 192, local_attention=8, initializer_range=0.05),
    "modernbert-mini": _modern(4, 256, 4, 384, local_attention=16, initializer_range=0.035),
    "modernbert-small": _modern(10, 384, 6, 576, local_attention=64, initializer_range=0.03),
    # Warner et al. 2024
    "modernbert-base": _modern(22, 768, 12, 1152),
    "modernbert-large": _modern(28, 1024, 16, 2624),
}
