"""Tokens per word on held-out text, and whole-command time, beside the `tokenizers` trainer."""

import argparse
import itertools
import statistics
import tempfile
import time

import tokenizers

from benchmarks.processes import run
from maskwright.corpus.corpus import Corpus


def tokens_per_word(folder: str, held_out: str) -> float:
    """Count words by spaces, the same for both vocabularies. An [UNK] counts as one token, which flatters it."""
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    documents = list(itertools.chain.from_iterable(Corpus(held_out).scattered()))
    tokens = sum(map(len, tokenizer.encode_batch(documents, add_special_tokens=False)))
    return tokens / sum(len(document.split()) for document in documents)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True, help="plain UTF-8 text, which is all that the peer reads")
    parser.add_argument("--held_out", required=True)
    parser.add_argument("--sizes", nargs="+", type=int, default=[8192, 30522])
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()

    print("| Entries | Tokens per word: ours | Theirs | Ratio | Seconds: ours | Theirs | Ratio |\n" + "|---" * 7 + "|")
    for size in flags.sizes:
        seconds: dict[str, list[float]] = {"vocab.build": [], "benchmarks.peers.vocabulary": []}
        tokens = {}
        for _, module in itertools.product(range(flags.rounds), seconds):
            with tempfile.TemporaryDirectory() as folder:
                started = time.monotonic()
                run(module, f"--corpus={flags.corpus}", f"--vocab_size={size}", f"--output_dir={folder}")
                seconds[module].append(time.monotonic() - started)
                tokens[module] = tokens_per_word(folder, flags.held_out)
        (ours, theirs), (our_time, their_time) = tokens.values(), map(statistics.median, seconds.values())
        quality = f"{ours:.4f} | {theirs:.4f} | {ours / theirs:.4f}"
        print(f"| {size:,} | {quality} | {our_time:.1f} | {their_time:.1f} | {our_time / their_time:.2f} |", flush=True)


if __name__ == "__main__":
    main()
