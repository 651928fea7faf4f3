"""Finding the tokenizer that a folder, a bare `vocab.txt` or a hub name stands for, and saving one."""

import codecs
import json
import posixpath
import re
from typing import Any

import tokenizers

from maskwright import outputs, storage
from maskwright.conversion import ConversionError, converted
from maskwright.errors import UserError
from maskwright.flags import Settings, Topic, flag
from maskwright.hub import Repo
from maskwright.storage.mirror import Mirror
from maskwright.tokenizer import wordpiece
from maskwright.tokenizer.tokenizer import GENERIC_CLASS, Tokenizer

_TOKENIZER_FILE = re.compile(r"(.*(token|vocab|merges).*|config|dict)\.(json|txt)|.*\.(model|spm|codes|tokenizer)")
_BEYOND_BERT = ("word_tokenizer_type", "subword_tokenizer_type", "additional_special_tokens", "added_tokens_decoder")
# If nothing names a tokenizer's class, a file of one of these names tells its family.
_BY_FILE = {
    "vocab.json": "roberta",
    "sentencepiece.bpe.model": "xlm-roberta",
    "spm.model": "deberta-v2",
    "spiece.model": "xlnet",
}
_ROBERTA_SPECIALS = {"pad": "<pad>", "unk": "<unk>", "cls": "<s>", "sep": "</s>", "mask": "<mask>"}


class BareVocabulary(Settings):
    cased: bool | None = flag(
        None, "Whether a bare vocab.txt keeps capitals. Default: judged from its entries.", free=True, topic=Topic.MODEL
    )
    strip_accents: bool | None = flag(
        None, "Whether a bare vocab.txt drops accents. Default: judged from its entries.", free=True
    )


def load_tokenizer(name: str, cased: bool | None = None, strip_accents: bool | None = None) -> Tokenizer:
    """Return the tokenizer that a value of `--tokenizer` names."""
    if not storage.exists(name) or storage.is_folder(name):
        return tokenizer_of(Repo.named("tokenizer", name), cased, strip_accents)
    folder, file_name = posixpath.split(name)
    beside = Repo(f"--tokenizer={name}", folder or ".")
    if file_name == "tokenizer.json":
        return tokenizer_of(beside, cased, strip_accents)
    if re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"[^"\n]+"\s*:', storage.read(name, 0, 256)):
        _refuse_case_flags(beside, cased, strip_accents)
        return _from_definition(beside, name, beside.json("tokenizer_config.json"))
    if file_name == "vocab.txt" and cased is None and strip_accents is None and beside.find("tokenizer.json"):
        # The definition beside it knows more than the entries show, unless the entries were edited since.
        whole = tokenizer_of(beside)
        if whole.files().get("vocab.txt") == storage.read(name):
            return whole
    return wordpiece.from_vocab_file(name, cased, strip_accents)


def tokenizer_of(
    repo: Repo, cased: bool | None = None, strip_accents: bool | None = None, by_its_files: bool = False
) -> Tokenizer:
    """Return a folder's tokenizer. `by_its_files` is for when only the ids matter: config.json is passed over."""
    declared = repo.json("special_tokens_map.json") | repo.json("tokenizer_config.json")
    kind, in_config = declared.get("tokenizer_class"), repo.json("config.json").get("tokenizer_class")
    if not kind and not by_its_files and not _is_berts_class(in_config):
        kind = in_config
    definition = repo.find("tokenizer.json")
    bare = not (definition or kind or repo.find("added_tokens.json")) and (
        by_its_files or _declares_only_bert(declared)
    )
    if bare and (entries := repo.find("vocab.txt")):
        if cased is None and "do_lower_case" in declared:
            cased = not declared["do_lower_case"]
            if strip_accents is None:
                strip_accents = not cased if declared.get("strip_accents") is None else declared["strip_accents"]
        return wordpiece.from_vocab_file(entries, cased, strip_accents, declared.get("tokenize_chinese_chars", True))
    _refuse_case_flags(repo, cased, strip_accents)
    if definition and kind in (None, GENERIC_CLASS, "TokenizersBackend"):
        return _from_definition(repo, definition, declared)
    if not has_tokenizer(repo):
        raise UserError(f"{repo.flag} holds no tokenizer. Give --tokenizer a folder from `make vocab`, or a vocab.txt.")
    options: dict[str, Any] = {}
    if not (kind or definition or repo.json("config.json").get("model_type")):
        options = next(({"tokenizer_type": family} for name, family in _BY_FILE.items() if repo.find(name)), {})
    case_is_known = definition or by_its_files or "do_lower_case" in declared
    if not case_is_known and _is_berts_class(kind) and (entries := repo.find("vocab.txt")):
        # Transformers would lower-case the text, even for a vocabulary that is full of capitals.
        options = {"do_lower_case": False} if wordpiece.is_cased(wordpiece.read_lines(entries)) else {}
    return _built_by_transformers(repo, kind, options)


def _refuse_case_flags(repo: Repo, cased: bool | None, strip_accents: bool | None) -> None:
    if cased is not None or strip_accents is not None:
        raise UserError(
            f"--cased and --strip_accents apply to a bare vocab.txt, but {repo.flag} has its own settings. "
            "Drop them, or give its vocab.txt as --tokenizer."
        )


def _is_berts_class(kind: str | None) -> bool:
    return not kind or bool(re.fullmatch("(Bert|Electra|DistilBert|SqueezeBert)Tokenizer(Fast)?", kind))


def _declares_only_bert(declared: dict[str, Any]) -> bool:
    """Return whether BERT's own pipeline around a vocab.txt does all that the settings declare."""
    renamed = any(_token(declared, role) not in (None, usual) for role, usual in wordpiece.SPECIALS.items())
    return not (renamed or declared.get("do_basic_tokenize") is False or any(map(declared.get, _BEYOND_BERT)))


def _from_definition(repo: Repo, path: str, declared: dict[str, Any]) -> Tokenizer:
    try:
        backend = tokenizers.Tokenizer.from_buffer(storage.read(path).removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        raise UserError(
            f"{path} is damaged, or is only a part of a tokenizer ({error}). Copy it again, or give its folder."
        ) from None
    specials = {}
    for role, usual in wordpiece.SPECIALS.items():
        candidates = [_token(declared, role), usual, _ROBERTA_SPECIALS[role]]
        found = [token for token in candidates if token and backend.token_to_id(token) is not None]
        if not found:
            raise UserError(f"{repo.flag}: the tokenizer has no {role} token. Use one made for a BERT-like encoder.")
        specials[role] = found[0]
    return Tokenizer(backend, specials)


def _built_by_transformers(repo: Repo, kind: str | None, options: dict[str, Any]) -> Tokenizer:
    """Return the tokenizer that a model's own class in Transformers builds from several files."""
    files = filter(_TOKENIZER_FILE.fullmatch, storage.children(repo.location))
    try:
        with (
            Mirror(repo.location, files) as local,
            converted("tokenizer", local, repo.revision or "", json.dumps(options)) as folder,
        ):
            made = Repo(repo.flag, folder)
            return _from_definition(made, f"{folder}/tokenizer.json", made.json("tokenizer_config.json"))
    except ConversionError as error:
        raise UserError(
            f"{repo.flag}: its tokenizer{f', {kind},' * bool(kind)} is not supported, since it cannot be expressed "
            f"as a tokenizer.json ({error}). Choose another model, or give --tokenizer a folder that has one."
        ) from None


def _token(declared: dict[str, Any], role: str) -> str | None:
    named = declared.get(f"{role}_token")
    return named["content"] if isinstance(named, dict) else named


def has_tokenizer(repo: Repo) -> bool:
    return any(map(repo.find, ("tokenizer.json", "vocab.txt", *_BY_FILE)))


def save_tokenizer(tokenizer: Tokenizer, folder: str) -> None:
    files = tokenizer.files()
    for name, data in files.items():
        path = storage.join(folder, name)
        if storage.exists(path) and storage.read(path) != data:
            raise UserError(
                f"--output_dir={folder} holds a different vocabulary, which a model may depend on. "
                "Choose another folder, or delete that one."
            )
    outputs.write_folder(folder, sorted(files.items(), key=lambda file: file[0] == "tokenizer.json"))
