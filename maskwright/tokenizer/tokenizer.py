"""The one tokenizer: a `tokenizers` pipeline that is saved with the model exactly as it is used."""

import dataclasses
import functools
import hashlib
import itertools
import json
from collections.abc import Sequence

import numpy as np
import tokenizers

from maskwright.tokenizer.offsets import Splitter, splitter, stages
from maskwright.tokenizer.words import word_starts

GENERIC_CLASS = "PreTrainedTokenizerFast"  # The model-specific classes rebuild the normalizer their own way.
BYTES_A_TOKEN = 4  # This sizes a job before any text is tokenized.
_MOST_AT_ONCE = 1 << 18  # characters, for each of which the library takes hundreds of bytes


@dataclasses.dataclass(frozen=True)
class Tokenized:
    """Documents as one run of tokens, without special tokens."""

    ids: np.ndarray  # [tokens]
    word_starts: np.ndarray  # [tokens]
    ends: np.ndarray  # [documents], where each stops


class Tokenizer:
    def __init__(self, backend: tokenizers.Tokenizer, specials: dict[str, str]) -> None:
        """`specials` maps the roles pad, unk, cls, sep and mask to their tokens."""
        backend.no_padding()
        backend.no_truncation()
        self.specials = specials
        self.definition = backend.to_str()
        self.backend = backend
        self.vocabulary: dict[str, int] = backend.get_vocab()
        self.size = max(self.vocabulary.values()) + 1
        self.pad_id, self.unk_id, self.cls_id, self.sep_id, self.mask_id = (
            self.vocabulary[specials[role]] for role in ("pad", "unk", "cls", "sep", "mask")
        )

    def __reduce__(self) -> tuple[type, tuple[tokenizers.Tokenizer, dict[str, str]]]:
        """Pickle without the cached properties, since `plain` would forget how it treats special tokens."""
        return Tokenizer, (self.backend, self.specials)

    @property
    def is_wordpiece(self) -> bool:
        return isinstance(self.backend.model, tokenizers.models.WordPiece)

    @functools.cached_property
    def is_byte_level(self) -> bool:
        """Whether this is BPE over bytes, in which the space before a word is part of it."""
        definition = json.loads(self.definition)
        by_bytes = any(stage["type"] == "ByteLevel" for stage in stages(definition["pre_tokenizer"]))
        affixed = definition["model"].get("continuing_subword_prefix") or definition["model"].get("end_of_word_suffix")
        return by_bytes and isinstance(self.backend.model, tokenizers.models.BPE) and not affixed

    @property
    def is_extendable(self) -> bool:
        return self.is_wordpiece or self.is_byte_level

    @property
    def kept(self) -> list[str]:
        """The special tokens that have no role, such as a mark for a removed name."""
        added = self.backend.get_added_tokens_decoder().values()
        return sorted({token.content for token in added if token.special} - set(self.specials.values()))

    @functools.cached_property
    def ordinary(self) -> np.ndarray:
        """Whether each id, `[size]`, may be masked or put in as a random word."""
        table = np.zeros(self.size, bool)
        table[list(self.vocabulary.values())] = True
        table[[id_ for id_, token in self.backend.get_added_tokens_decoder().items() if token.special]] = False
        table[[self.vocabulary[token] for token in self.specials.values()]] = False
        return table

    @functools.cached_property
    def plain(self) -> tokenizers.Tokenizer:
        """The pipeline for a corpus, in which a literal "[SEP]" is just text, and the user's own tokens stay whole."""
        definition = json.loads(self.definition)
        for token in definition["added_tokens"]:
            token["special"] = token["content"] in self.specials.values()
        if isinstance(self.backend.model, tokenizers.models.Unigram):
            # Its special tokens are entries of its model too. No document holds a line end, so these match nothing.
            for token in set(self.specials.values()) - {self.specials["unk"]}:
                if self.vocabulary[token] < len(definition["model"]["vocab"]):
                    definition["model"]["vocab"][self.vocabulary[token]][0] = "\n" + token
        plain = tokenizers.Tokenizer.from_str(json.dumps(definition))
        plain.encode_special_tokens = True
        return plain

    def split(self, documents: list[str]) -> Tokenized:
        """Tokenize documents for pretraining."""
        if not documents:
            return Tokenized(np.zeros(0, np.int32), np.zeros(0, bool), np.zeros(0, int))
        if len(documents) > 1 and sum(map(len, documents)) > _MOST_AT_ONCE:
            first, second = self.split(documents[: len(documents) // 2]), self.split(documents[len(documents) // 2 :])
            joined = (np.append(first.ids, second.ids), np.append(first.word_starts, second.word_starts))
            return Tokenized(*joined, np.append(first.ends, second.ends + len(first.ids)))
        lengths, tokens = self._splitter(documents)
        return Tokenized(tokens[:, 0].copy(), word_starts(documents, lengths, tokens[:, 1:]), np.cumsum(lengths))

    @functools.cached_property
    def _splitter(self) -> Splitter:
        return splitter(self.plain)

    @functools.cached_property
    def spans(self) -> Splitter:
        """A function that gives texts' tokens and offsets as `encode` does, but adds no special tokens."""
        return splitter(self.backend)

    def encode(self, texts: Sequence[str | tuple[str, str]]) -> list[tokenizers.Encoding]:
        """Tokenize texts or pairs as Transformers does with the saved tokenizer, special tokens included."""
        return self.backend.encode_batch(list(texts))

    def frame(self, texts: int) -> list[tuple[int, int, int | None]]:
        """Return a row's layout for one text or two: (id, type, None) for a special token, (_, type, n) for text n."""
        mask = self.specials["mask"]
        (found,) = self.encode([mask if texts == 1 else (mask, mask)])
        numbers = itertools.count()
        places = zip(found.ids, found.type_ids, found.special_tokens_mask, strict=True)
        return [(id_, type_id, None if special else next(numbers)) for id_, type_id, special in places]

    def framed(self, strictly: bool = False) -> "Tokenizer":
        """Return a tokenizer that puts [CLS] and [SEP] around a text, as they are in pretraining's rows.

        One that adds other special tokens is left as it is, unless `strictly`.
        """
        frame = self.backend.encode(self.specials["mask"]).ids
        own = self.backend.encode(self.specials["mask"], add_special_tokens=False).ids
        if frame == [self.cls_id, *own, self.sep_id] or (frame != own and not strictly):
            return self
        backend = tokenizers.Tokenizer.from_str(self.definition)
        backend.post_processor = framing(backend, self.specials["cls"], self.specials["sep"])
        return Tokenizer(backend, self.specials)

    def token(self, id_: int) -> str:
        return self.backend.id_to_token(id_) or self.specials["unk"]

    def fingerprint(self) -> str:
        """Return a hash of the entries and the normalizer. Library versions spell the rest differently."""
        normalizer = json.loads(self.definition)["normalizer"]
        content = json.dumps([sorted(self.vocabulary.items()), normalizer, *self.kept], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def files(
        self, max_length: int | None = None, token_types: bool = True, padding_side: str = "right"
    ) -> dict[str, bytes]:
        """Return the files of a Transformers tokenizer folder, for a model whose longest input is `max_length`."""
        config = {
            "tokenizer_class": GENERIC_CLASS,
            "model_input_names": ["input_ids", *["token_type_ids"] * token_types, "attention_mask"],
            **{f"{role}_token": token for role, token in self.specials.items()},
            "padding_side": padding_side,
            **({"model_max_length": max_length} if max_length else {}),
        }
        files = {
            "tokenizer.json": self.definition.encode(),
            "tokenizer_config.json": (json.dumps(config, indent=2, ensure_ascii=False) + "\n").encode(),
        }
        if self.is_wordpiece:
            lines = (self.backend.id_to_token(id_) or f"[gap{id_}]" for id_ in range(self.size))
            files["vocab.txt"] = "".join(line + "\n" for line in lines).encode()
        return files


def framing(backend: tokenizers.Tokenizer, cls: str, sep: str) -> tokenizers.processors.PostProcessor:
    """Return the step that puts `cls` before a text or a pair, and `sep` after each text."""
    return tokenizers.processors.TemplateProcessing(
        single=f"{cls} $A {sep}",
        pair=f"{cls} $A {sep} $B:1 {sep}:1",
        special_tokens=[(token, backend.token_to_id(token)) for token in (cls, sep)],
    )
