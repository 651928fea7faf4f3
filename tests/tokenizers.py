"""Small tokenizers of the kinds that RoBERTa and XLM-RoBERTa have, which cut most words into several tokens."""

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, processors, trainers

from maskwright.tokenizer.tokenizer import Tokenizer
from tests import samples

SPECIALS = {"cls": "<s>", "pad": "<pad>", "sep": "</s>", "unk": "<unk>", "mask": "<mask>"}


def _finish(backend):
    backend.add_special_tokens([tokenizers.AddedToken(token, lstrip=token == "<mask>") for token in SPECIALS.values()])
    backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    return Tokenizer(backend, SPECIALS)


def byte_level():
    backend = tokenizers.Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=275, special_tokens=[*SPECIALS.values()], initial_alphabet=alphabet)
    backend.train_from_iterator(samples.sentences(50), trainer)
    return _finish(backend)


def modern(texts):
    """As the public ModernBERT's: it composes accents, and has tokens for runs of spaces."""
    backend = tokenizers.Tokenizer(models.BPE())
    backend.normalizer = tokenizers.normalizers.NFC()
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=400, special_tokens=[*SPECIALS.values()], initial_alphabet=alphabet)
    backend.train_from_iterator(texts, trainer)
    backend.add_tokens(["   ", "  ", "__"])
    return _finish(backend)


def unigram():
    tokens = [*SPECIALS.values(), "▁", "▁the", "▁un", "test", *"abcdefghijklmnopqrstuvwxyzé.,我们喜欢猫"]
    backend = tokenizers.Tokenizer(models.Unigram([(token, -1.0) for token in tokens], unk_id=3))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return _finish(backend)
