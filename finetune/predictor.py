"""A saved classifier, ready to label texts."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from scipy.special import softmax

from finetune.batches import Encoded
from finetune.classification import Scorer
from maskwright.errors import UserError
from maskwright.hub import Source
from maskwright.models.blueprint import Blueprint
from maskwright.models.model import Model

_TEXTS_AT_ONCE = 1024  # sorted by length together


class Predictor:
    def __init__(self, source: Source, batch_size: int) -> None:
        blueprint = Blueprint.saved(source)
        names = blueprint.config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}  # as Transformers assumes
        if len(names) < 2 or blueprint.config.get("problem_type") not in (None, "single_label_classification"):
            raise UserError(f"{source.flag} does not choose one label among several. Use it through Transformers.")
        model = Model(blueprint.changed(id2label=names), "classifier")
        if model.load(blueprint.weights()).new:
            raise UserError(f"{source.flag} is not a classifier. Make one from it with `python -m finetune.run`.")
        self.labels = [names[str(id_)] for id_ in range(len(names))]
        self.tokenizer = blueprint.tokenizer
        self.length = blueprint.text_length
        self.scorer = Scorer(model, batch_size)

    def __call__(self, texts: Iterable[str]) -> Iterator[dict[str, Any]]:
        remaining = iter(texts)
        while some := list(itertools.islice(remaining, _TEXTS_AT_ONCE)):
            for scores in softmax(self.scorer(Encoded.of(some, self.tokenizer, self.length)), axis=1):
                named = {label: round(float(score), 7) for label, score in zip(self.labels, scores, strict=True)}
                yield {"label": self.labels[scores.argmax()], "scores": named}
