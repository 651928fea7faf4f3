"""Counting words, by TF-IDF: what can be had without any pretraining."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from finetune.data.examples import Examples, Splits
from maskwright.console import say
from maskwright.tokenizer.words import is_unsegmented

MOST_LABELS = 200  # each has a model of its own
_WORD = r"""[^\s.,;:!?"()]+|[!?]"""  # \w would cut words at their vowel marks


def ridge_baseline(splits: Splits) -> dict[str, np.ndarray]:
    """Return, for each held-out split, `[examples, 1]`."""
    from sklearn.linear_model import Ridge

    features = _features(splits)
    ridge = Ridge().fit(features.pop("train"), splits["train"].targets[:, 0])
    return {split: ridge.predict(rows)[:, None] for split, rows in features.items()}


def logistic_baseline(
    splits: Splits, applies: Callable[[int], np.ndarray], labels: int
) -> dict[str, np.ndarray] | None:
    """Return each held-out split's logits `[examples, labels]`. `applies` says which training examples have a label."""
    if labels > MOST_LABELS:
        say(f"The TF-IDF baseline is left out, since there are more than {MOST_LABELS} labels.")
        return None
    features = _features(splits)
    train = features.pop("train")
    columns = [_one_against_the_rest(train, applies(label), features) for label in range(labels)]
    return {split: np.stack([column[split] for column in columns], axis=1) for split in features}


def cosine_baseline(splits: Splits) -> dict[str, np.ndarray]:
    """Return, for each held-out split, `[pairs, 1]`. Each split's own texts say which words are rare."""
    held_out = (name for name in splits if name != "train")
    return {name: _features({"train": splits[name]})["train"][:, -1].toarray() for name in held_out}


def is_by_character(texts: list[str]) -> bool:
    sample = list(filter(None, texts[:: len(texts) // 200 + 1]))
    return sum(map(is_unsegmented, sample)) > len(sample) / 2


def _one_against_the_rest(train: Any, applies: np.ndarray, features: dict[str, Any]) -> dict[str, np.ndarray]:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    if applies.all() or not applies.any():
        return {split: np.full(rows.shape[0], 20.0 if applies[0] else -20.0) for split, rows in features.items()}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = LogisticRegression(C=10, solver="liblinear", dual=True, tol=0.1, random_state=0).fit(train, applies)
    return {split: model.decision_function(rows) for split, rows in features.items()}


def _features(splits: Splits) -> dict[str, Any]:
    """Words and word pairs, or runs of characters where there are no spaces. A pair of texts adds what they share."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = [part for row in splits["train"].rows for part in row.parts]
    by_character = is_by_character(texts)
    units = (
        {"analyzer": "char", "ngram_range": (1, 3)} if by_character else {"token_pattern": _WORD, "ngram_range": (1, 2)}
    )
    vectorizer = TfidfVectorizer(**units, sublinear_tf=True, min_df=1 + (len(texts) > 20_000), max_features=500_000)
    fitted = vectorizer.fit_transform([*texts, "word", "word"])[:-2]  # it refuses an empty vocabulary

    def joined(split: str, examples: Examples) -> Any:
        rows = fitted if split == "train" else vectorizer.transform(part for row in examples.rows for part in row.parts)
        if rows.shape[0] == len(examples):
            return rows
        shared = rows[::2].multiply(rows[1::2])
        return sparse.hstack([rows[::2], rows[1::2], shared, shared.sum(axis=1)], format="csr")

    return {split: joined(split, examples) for split, examples in splits.items()}
