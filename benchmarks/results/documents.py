"""PMC articles made into each format and read back: their words, their vocabulary, a model's loss, time and memory."""

import argparse
import csv
import difflib
import itertools
import pathlib
import resource
import tempfile
import time

from benchmarks.printing import PRINTERS
from benchmarks.processes import logged, run
from maskwright.corpus.corpus import Corpus
from maskwright.corpus.settings import CorpusSettings


def articles(pmc: pathlib.Path, count: int) -> list[list[str]]:
    with open(pmc / "articles.tsv", newline="") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE) if "part" in row["file"]]
    lines = {name: (pmc / name).read_text().split("\n") for name in {row["file"] for row in rows[:count]}}
    return [lines[row["file"]][int(row["first_line"]) - 1 :][: int(row["n_lines"])] for row in rows[:count]]


def write(folder: pathlib.Path, texts: list[list[str]], endings: list[str]) -> None:
    folder.mkdir()
    for at, (article, ending) in enumerate(zip(texts, itertools.cycle(endings))):
        data = "\n".join(article).encode() if ending == "txt" else PRINTERS[ending](article)
        (folder / f"{at:05}.{ending}").write_bytes(data)


def read(folder: object, cache: object) -> list[str]:
    corpus = Corpus(str(folder), settings=CorpusSettings(corpus=str(folder), cache_dir=str(cache)))
    return list(itertools.chain.from_iterable(corpus.each(range(corpus.blocks))))


def fidelity(flags: argparse.Namespace, root: pathlib.Path) -> None:
    texts, plain = articles(flags.pmc, flags.articles), set[str]()
    print("| Format | Words in order | Other words | Whole paragraphs | Same entries | Loss |\n" + "|---" * 6 + "|")
    for ending in ("txt", *PRINTERS):
        write(folder := root / ending, texts, [ending])
        true, found = list(itertools.chain(*texts)), read(folder, cache := root / "cache")
        words = matched = given = 0
        for article, path in zip(texts, sorted(folder.iterdir()), strict=True):
            ours, theirs = (" ".join(one).split() for one in (article, read(path, cache)))
            matched += sum(one.size for one in difflib.SequenceMatcher(None, ours, theirs).get_matching_blocks())
            words, given = words + len(ours), given + len(theirs)
        whole = sum(map(set(found).__contains__, (" ".join(one.split()) for one in true))) / len(true)
        text = [f"--corpus={folder}", f"--cache_dir={cache}"]
        run("vocab.build", *text, "--vocab_size=4096", f"--output_dir={folder}-vocab")
        entries = set(pathlib.Path(f"{folder}-vocab/vocab.txt").read_text().splitlines())
        plain, loss = plain or entries, ""
        if flags.steps:  # All get the plain text's vocabulary, so that their losses can be compared.
            own = [f"--tokenizer={root}/txt-vocab", f"--train_steps={flags.steps}", f"--output_dir={folder}-run"]
            run("pretrain.run", "--flagfile=laptop", *text, *own, f"--eval_corpus={flags.pmc / 'valid.txt'}")
            loss = f"{logged(f'{folder}-run')[-1]['eval_loss']:.3f}"
        shares = (matched / words, 1 - matched / given, whole, len(entries & plain) / len(plain))
        print(f"| {ending} | " + " | ".join(f"{share:.2%}" for share in shares) + f" | {loss} |", flush=True)


def scaling(flags: argparse.Namespace, root: pathlib.Path) -> None:
    print(
        "\n| Files of all four formats | Seconds | Peak MB of the command | Of a reading process |\n|---|---|---|---|"
    )
    for count in (flags.articles, 10 * flags.articles):
        write(folder := root / f"mixed-{count}", articles(flags.pmc, count), list(PRINTERS))
        print(f"| {count:,} | {run('benchmarks.results.documents', f'--pmc={folder}', '--parts', 'once')} |")


def once(flags: argparse.Namespace, root: pathlib.Path) -> None:
    started = time.monotonic()
    Corpus(str(flags.pmc), settings=CorpusSettings(corpus=str(flags.pmc), cache_dir=str(root)))
    own, readers = (resource.getrusage(one).ru_maxrss >> 10 for one in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(f"{time.monotonic() - started:.1f} | {own} | {readers}")


def main() -> None:
    parts = {"fidelity": fidelity, "scaling": scaling, "once": once}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pmc", type=pathlib.Path, required=True, help="the folder with articles.tsv")
    parser.add_argument("--articles", type=int, default=60)
    parser.add_argument("--steps", type=int, default=200, help="of pretraining; 0 leaves the loss out")
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=["fidelity", "scaling"])
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        for name in flags.parts:
            parts[name](flags, pathlib.Path(root))


if __name__ == "__main__":
    main()
