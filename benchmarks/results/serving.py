"""On how many lines the tokenizer in an export, and tensorflow-text's stock one, differ from the saved tokenizer."""

import argparse
import pathlib
import sys

from finetune.export.graph.wordpiece import WordPiece
from finetune.export.saved_model import in_graph
from maskwright import runtime
from maskwright.tokenizer.loading import load_tokenizer


def every_character() -> list[str]:
    """Each between letters, and between marks that it might be moved past or composed with."""
    characters = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
    probes = [f"a{character}e\u0301{character}\u0323" for character in characters]
    return [" ".join(probes[at : at + 64]) for at in range(0, len(probes), 64)]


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
    import tensorflow_text as text

    print("| Tokenizer | Text | Lines | Ours differs on | The stock one on |\n|---|---|---|---|---|")
    for name in flags.tokenizers:
        ours, stock = in_graph(tokenizer := load_tokenizer(name)), None
        if isinstance(ours, WordPiece):
            stock = text.BertTokenizer(ours.entries, lower_case=tokenizer.backend.normalizer.normalize_str("A") == "a")
        for title, lines in texts.items():
            wrong = [0] * (2 if stock else 1)
            for some in (lines[at : at + 1000] for at in range(0, len(lines), 1000)):
                expected = [one.ids for one in tokenizer.backend.encode_batch(some, add_special_tokens=False)]
                found = [ours(tf.constant(some)), *([stock.tokenize(some).merge_dims(1, 2)] if stock else [])]
                for side, ids in enumerate(found):
                    wrong[side] += sum(actual != one for actual, one in zip(ids.to_list(), expected, strict=True))
            print(f"| {name} | {title} | {len(lines):,} | {' | '.join(map(str, wrong))} |", flush=True)


if __name__ == "__main__":
    main()
