"""Learn a WordPiece vocabulary from a corpus, and save it as vocab.txt and a Transformers tokenizer."""

import dataclasses

from maskwright import command, storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.flags import REQUIRED, Settings, flag
from maskwright.text import wordpiece
from maskwright.text.corpus import Corpus
from vocab.counting import count_words
from vocab.wordpiece import learn


@dataclasses.dataclass(frozen=True, kw_only=True)
class VocabSettings(Settings):
    corpus: str = flag(REQUIRED, "Text files, folders or globs, split by commas. One document a line.")
    output_dir: str = flag(REQUIRED, "The folder to write the tokenizer to.")
    vocab_size: int = flag(8192, "The most entries. 8,192 suits a laptop, 30,000 a base-size model.", at_least=16)
    cased: bool = flag(False, "Keep capital letters.")
    strip_accents: bool = flag(False, "Remove accents and other marks. This harms most languages but English.")


def build(settings: VocabSettings) -> None:
    corpus = Corpus(settings.corpus)
    pipeline = wordpiece.learned(list(wordpiece.SPECIALS.values()), settings.cased, settings.strip_accents)
    words = count_words(corpus, pipeline)
    if not words:
        raise UserError(f"{corpus.flag} holds only invisible characters. Give files with one document on each line.")
    entries = learn(words, settings.vocab_size)
    _save(settings.output_dir, wordpiece.learned(entries, settings.cased, settings.strip_accents).files())
    if len(entries) < settings.vocab_size:
        say(f"The corpus has only enough text for {len(entries):,} of the {settings.vocab_size:,} entries.")
    covered = {entry[-1] for entry in entries}
    if left_out := {character for word in words for character in word} - covered:
        say(f"warning: {len(left_out):,} rare characters did not fit and will be [UNK]. Raise --vocab_size.")
    print(f"Wrote {len(entries):,} entries, learned from {words.total():,} words, to {settings.output_dir}")


def _save(folder: str, files: dict[str, bytes]) -> None:
    for name, data in files.items():
        path = storage.join(folder, name)
        if storage.exists(path) and storage.read(path) != data:
            raise UserError(
                f"--output_dir={folder} holds a different vocabulary, which a model may depend on. "
                "Choose another folder, or delete that one."
            )
    storage.write_all(folder, files)


if __name__ == "__main__":
    command.main(VocabSettings, build, __doc__)
