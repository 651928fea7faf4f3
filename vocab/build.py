"""Learn a WordPiece vocabulary from a corpus, and save it as vocab.txt and a Transformers tokenizer."""

from maskwright import outputs
from maskwright.cli import Command
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.flags import flag
from maskwright.tokenizer import wordpiece
from maskwright.tokenizer.extending import keeping
from maskwright.tokenizer.loading import save_tokenizer
from maskwright.tokenizer.tokenizer import Tokenizer
from vocab.counting import Coverage, LearningSettings, count_mixture
from vocab.trainer import learn


class VocabSettings(LearningSettings):
    essentials = ("corpus", "output_dir", "vocab_size", "cased")

    vocab_size: int = flag(8192, "The most entries. 8,192 suits a laptop, 30,000 a base-size model.", at_least=16)
    cased: bool = flag(False, "Keep capital letters.")
    strip_accents: bool = flag(False, "Remove accents and other marks. This harms most languages but English.")


def build(settings: VocabSettings) -> None:
    def assembled(entries: list[str]) -> Tokenizer:
        return keeping(wordpiece.learned(entries, settings.cased, settings.strip_accents), settings.kept)

    if len(settings.kept) > settings.vocab_size // 2:
        raise UserError("--keep_tokens would fill over half of the vocabulary. Raise --vocab_size.")
    with outputs.locked(settings.output_dir):
        words = count_mixture(settings, assembled(list(wordpiece.SPECIALS.values())))
        tokenizer = assembled(learn(words, settings.vocab_size - len(settings.kept)))
        save_tokenizer(tokenizer, settings.output_dir)
    if tokenizer.size < settings.vocab_size:
        say(f"The corpus has only enough text for {tokenizer.size:,} of the {settings.vocab_size:,} entries.")
    characters = set("".join(words))
    if left_out := characters - {entry[-1] for entry in tokenizer.vocabulary}:
        say(f"{len(left_out):,} rare characters did not fit and will be [UNK]. Raise --vocab_size.")
    coverage = Coverage.of(tokenizer, words)
    print(f"Wrote {tokenizer.size:,} entries, learned from {words.total():,} words, to {settings.output_dir}")
    print(
        f"Coverage: {1 - coverage.unknown:.3%} of words, and {len(characters - left_out):,} of {len(characters):,} "
        f"characters; {coverage.whole:.1%} of words are one token"
    )
    print(f"Tokens per word: {coverage.tokens_per_word:.3f}")
    if settings.show_text and coverage.longest:
        print("Longest splits of common words:", *(" ".join(split) for split in coverage.longest), sep="\n  ")


COMMAND = Command(VocabSettings, build, __doc__)

if __name__ == "__main__":
    COMMAND.main()
