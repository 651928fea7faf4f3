"""Learn a WordPiece vocabulary from a corpus, and save it as vocab.txt and a Transformers tokenizer."""

import dataclasses

from maskwright import command
from maskwright.console import say
from maskwright.flags import REQUIRED, Settings, flag
from maskwright.text import wordpiece
from maskwright.text.corpus import Corpus
from vocab.counting import count_words
from vocab.saving import save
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
    entries = learn(words, settings.vocab_size)
    save(wordpiece.learned(entries, settings.cased, settings.strip_accents), settings.output_dir)
    if len(entries) < settings.vocab_size:
        say(f"The corpus has only enough text for {len(entries):,} of the {settings.vocab_size:,} entries.")
    covered = {entry[-1] for entry in entries}
    if left_out := {character for word in words for character in word} - covered:
        say(f"warning: {len(left_out):,} rare characters did not fit and will be [UNK]. Raise --vocab_size.")
    print(f"Wrote {len(entries):,} entries, learned from {words.total():,} words, to {settings.output_dir}")


if __name__ == "__main__":
    command.main(VocabSettings, build, __doc__)
