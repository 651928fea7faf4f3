"""A corpus and a labelled table, made from the docstrings of the installed libraries."""

import csv
import importlib.util
import pathlib
import re
from collections.abc import Iterator

from finetune.data.duplicates import Words
from finetune.data.examples import Example
from maskwright.randomness import hashed

LIBRARIES = ("keras", "numpy", "scipy", "sklearn", "tensorflow")
TRAINING_EXAMPLES, DEV_EXAMPLES = 400, 200  # of each library
_DOCSTRING = re.compile(r':\n\s*r?"""(.*?)"""', re.DOTALL)
_WORD = re.compile(r"[A-Za-z][a-z]*[.,;:]?")


def write(folder: pathlib.Path) -> None:
    """Write corpus.txt, train.csv and dev.csv. The source files behind dev.csv give nothing to the other two."""
    folder.mkdir(parents=True, exist_ok=True)
    found: dict[str, tuple[str, bool]] = {}
    for library in LIBRARIES:
        for file, paragraph in _paragraphs(library):
            found.setdefault(paragraph, (library, hashed(file) % 8 == 0))
    corpus = "".join(f"{text}\n" for text, (_, held_out) in found.items() if not held_out)
    (folder / "corpus.txt").write_text(corpus, encoding="utf-8")
    shuffled = sorted((text for text in found if 12 <= len(text.split()) <= 40), key=hashed)
    train, dev = (
        [text for library in LIBRARIES for text in [one for one in shuffled if found[one] == (library, held)][:limit]]
        for held, limit in ((False, TRAINING_EXAMPLES), (True, DEV_EXAMPLES))
    )
    copies = {later for _, later in Words([Example(text) for text in train + dev]).near_pairs()}
    dev = [text for at, text in enumerate(dev, len(train)) if at not in copies]
    for name, texts in (("train.csv", train), ("dev.csv", dev)):
        with open(folder / name, "w", encoding="utf-8", newline="") as table:
            csv.writer(table).writerows([("text", "label"), *((text, found[text][0]) for text in texts)])


def _paragraphs(library: str) -> Iterator[tuple[str, str]]:
    """Each paragraph of prose with the file that it is from. The files are read, never imported."""
    spec = importlib.util.find_spec(library)
    assert spec and spec.origin
    root = pathlib.Path(spec.origin).parent
    for path in sorted(root.rglob("*.py")):
        for docstring in _DOCSTRING.findall(path.read_text(encoding="utf-8", errors="ignore")):
            for paragraph in re.split(r"\n\s*\n", docstring):
                words = [word for word in paragraph.split() if word.strip("-=")]
                if len(words) >= 6 and sum(bool(_WORD.fullmatch(word)) for word in words) > 0.7 * len(words):
                    yield path.relative_to(root).as_posix(), " ".join(words)
