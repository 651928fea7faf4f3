"""WordPiece tokenizers, assembled from a list of entries."""

import re
import unicodedata
from collections.abc import Callable, Container

import tokenizers
from tokenizers import Regex, decoders, normalizers, pre_tokenizers

from maskwright import storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.tokenizer.offsets import INVISIBLE
from maskwright.tokenizer.tokenizer import Tokenizer, framing

SPECIALS = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
CONTINUATION = "##"
LONGEST_WORD = 100  # WordPiece turns a word of more characters into [UNK].
_RESERVED = re.compile(r"\[.+\]|<.+>")


def learned(entries: list[str], cased: bool, strip_accents: bool) -> Tokenizer:
    """Return our own vocabularies' tokenizer. Unlike BERT's, it composes marks, keeps joiners and cuts long words."""
    bert = normalizers.BertNormalizer(clean_text=False, strip_accents=strip_accents, lowercase=not cased)
    normalizer = normalizers.Sequence([normalizers.Replace(Regex(INVISIBLE), ""), bert, normalizers.NFC()])
    cut_long_words = pre_tokenizers.Split(Regex(f".{{{LONGEST_WORD}}}"), "isolated")
    return _assemble(entries, normalizer, pre_tokenizers.Sequence([pre_tokenizers.BertPreTokenizer(), cut_long_words]))


def from_vocab_file(path: str, cased: bool | None, strip_accents: bool | None, split_chinese: bool = True) -> Tokenizer:
    """Return BERT's own pipeline around a bare `vocab.txt`. What is not given is inferred from the entries."""
    entries, inferred = read_entries(path), cased is None
    if cased is None:
        cased = is_cased(entries)
    if strip_accents is None:
        strip_accents = not cased and not _common(entries, _has_accent)
    if inferred:
        say(
            f"Judging by its entries, the vocabulary is {'cased' if cased else 'uncased'} and "
            f"{'strips' if strip_accents else 'keeps'} accents. --cased and --strip_accents override that."
        )
    normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=split_chinese, strip_accents=strip_accents, lowercase=not cased
    )
    return _assemble(entries, normalizer, pre_tokenizers.BertPreTokenizer())


def is_cased(entries: list[str]) -> bool:
    return _common(entries, lambda word: word != word.lower())


def segment(word: str, entries: Container[str]) -> list[str]:
    """Split a word or a `##` token into the longest entries first. An unknown character is a token by itself."""
    tokens: list[str] = []
    prefix = CONTINUATION if word.startswith(CONTINUATION) and word != CONTINUATION else ""
    rest = word.removeprefix(prefix)
    while rest:
        size = next((size for size in range(len(rest), 1, -1) if prefix + rest[:size] in entries), 1)
        tokens.append(prefix + rest[:size])
        prefix, rest = CONTINUATION, rest[size:]
    return tokens


def read_lines(path: str) -> list[str]:
    try:
        text = storage.read(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8. Save the vocabulary as UTF-8, one entry a line.") from None
    return [entry.rstrip(" \t") for entry in re.split(r"\r\n|\r|\n", text.rstrip(" \t\r\n"))]


def read_entries(path: str) -> list[str]:
    """Return the entries of a `vocab.txt`, where an id is a line number."""
    entries = read_lines(path)
    if missing := [token for token in SPECIALS.values() if token not in entries]:
        raise UserError(f"{path} lacks {', '.join(missing)}. Add each on a line of its own, or run `make vocab`.")
    last_line = {entry: line for line, entry in enumerate(entries, 1)}
    if repeats := [(line, last_line[entry]) for line, entry in enumerate(entries, 1) if last_line[entry] != line]:
        say(
            f"{path} repeats {len(repeats)} entries, the first on lines {repeats[0][0]} and {repeats[0][1]}. "
            "As in Transformers, the later line gives the id."
        )
    return entries


def _common(entries: list[str], test: Callable[[str], bool]) -> bool:
    """Return whether more entries pass the test than the stray one or two in an edited vocabulary."""
    words = [entry for entry in entries if not _RESERVED.fullmatch(entry)]
    return sum(map(test, words)) >= min(5, len(words) / 100 + 1e-9)


def _has_accent(word: str) -> bool:
    return any(unicodedata.category(character) == "Mn" for character in unicodedata.normalize("NFD", word))


def _assemble(
    entries: list[str], normalizer: normalizers.Normalizer, splitter: pre_tokenizers.PreTokenizer
) -> Tokenizer:
    ids = {entry: id_ for id_, entry in enumerate(entries)}
    model = tokenizers.models.WordPiece(ids, unk_token=SPECIALS["unk"], max_input_chars_per_word=LONGEST_WORD)
    backend = tokenizers.Tokenizer(model)
    backend.normalizer = normalizer
    backend.pre_tokenizer = splitter
    backend.post_processor = framing(backend, SPECIALS["cls"], SPECIALS["sep"])
    backend.decoder = decoders.WordPiece()
    backend.add_special_tokens(list(SPECIALS.values()))
    return Tokenizer(backend, SPECIALS)
