"""On how many lines the tokenizer in an export, and tensorflow-text's stock one, differ from the saved tokenizer.

It exits with status 1 if the export's differs on any.
"""

import argparse
import pathlib
import sys
from collections.abc import Callable
from typing import Any

from finetune.export.graph.wordpiece import WordPiece
from finetune.export.saved_model import in_graph
from maskwright import runtime
from maskwright.tokenizer.loading import load_tokenizer
from maskwright.tokenizer.tokenizer import Tokenizer


def every_character() -> list[str]:
    """Return lines with each character between letters, and between marks that it might compose or swap with."""
    characters = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
    probes = [f"a{character}e\u0301{character}\u0323" for character in characters]
    return [" ".join(probes[at : at + 64]) for at in range(0, len(probes), 64)]


def stock_tokenizer(tokenizer: Tokenizer, ours: WordPiece) -> Callable[[list[str]], Any]:
    """Return tensorflow-text's BertTokenizer, set to treat case, accents and long words as this vocabulary does."""
    import tensorflow_text as text
    from tensorflow_text.python.ops.bert_tokenizer import AccentPreservingBasicTokenizer, BasicTokenizer

    probe = tokenizer.backend.normalizer.normalize_str("E\u0301")
    keeps_accents, composes = probe.lower() != "e", probe.lower() == "\u00e9"
    stock = text.BertTokenizer(
        ours.entries,
        suffix_indicator=ours.prefix,
        unknown_token=ours.unknown,
        max_bytes_per_word=4 * ours.longest,  # the vocabulary's limit is in characters
        lower_case=probe.islower(),
        basic_tokenizer_class=AccentPreservingBasicTokenizer if keeps_accents else BasicTokenizer,
    )
    return lambda lines: stock.tokenize(text.normalize_utf8(lines, "NFC") if composes else lines).merge_dims(1, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--tokenizers", nargs="+", required=True)
    parser.add_argument("--every_character", action="store_true", help="also try all of Unicode")
    flags = parser.parse_args()
    texts = {path: pathlib.Path(path).read_text(encoding="utf-8").rstrip("\n").split("\n") for path in flags.files}
    texts |= {"every character": every_character()} if flags.every_character else {}
    runtime.start_tensorflow()
    import tensorflow as tf

    faults = 0
    print("| Tokenizer | Text | Lines | Ours differs on | The stock one on |\n|---|---|---|---|---|")
    for name in flags.tokenizers:
        ours = in_graph(tokenizer := load_tokenizer(name))
        stock = stock_tokenizer(tokenizer, ours) if isinstance(ours, WordPiece) else None
        for title, lines in texts.items():
            wrong = [0] * (2 if stock else 1)
            for some in (lines[at : at + 1000] for at in range(0, len(lines), 1000)):
                expected = [one.ids for one in tokenizer.backend.encode_batch(some, add_special_tokens=False)]
                found = [ours(tf.constant(some)), *([stock(some)] if stock else [])]
                for side, ids in enumerate(found):
                    wrong[side] += sum(actual != one for actual, one in zip(ids.to_list(), expected, strict=True))
            print(f"| {name} | {title} | {len(lines):,} | {' | '.join(map(str, wrong))} |", flush=True)
            faults += wrong[0]
    if faults:
        sys.exit(f"The export's tokenizer differs from the saved one on {faults:,} line(s).")


if __name__ == "__main__":
    main()
