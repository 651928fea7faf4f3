"""What an export's predict.py does: a JSON text on each line in, and its prediction on each line out."""

import json
import pathlib
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from finetune.batching.framing import in_groups
from finetune.data.texts import Text, parts_of
from finetune.inference.decoder import Prediction
from finetune.portable import onnx_folder
from maskwright.errors import UserError

_PAIR_KEYS = (("text", "text_pair"), ("question", "context"), ("text",))
_SURROGATE = re.compile("[\ud800-\udfff]")


class Model:
    def __init__(self, folder: str | pathlib.Path) -> None:
        graph = str(pathlib.Path(folder, onnx_folder.GRAPH))
        self.runner = onnx_folder.opened(lambda name: pathlib.Path(folder, name).read_bytes(), graph=graph)
        self.takes_pairs = json.loads(pathlib.Path(folder, "config.json").read_bytes())[onnx_folder.KEY]["takes_pairs"]
        self.truncated = 0  # texts so far

    def __call__(self, texts: Iterable[Any]) -> list[Prediction]:
        """Return the prediction for each string, or for each pair of strings."""
        found: list[Prediction] = []
        for group in in_groups(map(self.checked, [texts] if isinstance(texts, str) else texts), parts_of):
            answers, cut = self.runner.answers(group)
            found += answers
            self.truncated += cut
        return found

    def checked(self, given: Any) -> Text:
        """Return the text as `finetune.predict` reads it from a table. Spaces stay only where offsets count them."""
        if isinstance(given, dict):
            given = next(([given[key] for key in keys] for keys in _PAIR_KEYS if given.keys() >= set(keys)), given)
        parts = ["" if part is None else part for part in (given if isinstance(given, list | tuple) else [given])]
        counts = {True: [2], False: [1], None: [1, 2]}[self.takes_pairs]
        if len(parts) not in counts or not all(isinstance(part, str) for part in parts):
            raise UserError(
                "This model takes " + ('a pair, as in ["one", "two"].' if self.takes_pairs else "a string.")
            )
        *first, last = (_SURROGATE.sub("\ufffd", part) for part in parts)
        last = last if self.runner.encoder.offsets or self.runner.decoder.gives_vectors else last.strip()
        return (first[0].strip(), last) if first else last


def main(folder: pathlib.Path) -> None:
    if sys.argv[1:]:
        sys.exit('usage: python predict.py < texts.jsonl\nEach line is a JSON string, such as "Some text".')
    model, done = Model(folder), 0
    for lines in _arrived():
        texts, problem = [], None
        try:
            for line in lines:
                texts.append(model.checked(json.loads(line.decode("utf-8-sig")) if line.strip() else None))
        except UserError as error:
            problem = str(error)
        except (ValueError, RecursionError):
            problem = 'It is not JSON in UTF-8. Put each text in double quotes, as in "Some text".'
        sys.stdout.buffer.writelines(json.dumps(one, ensure_ascii=False).encode() + b"\n" for one in model(texts))
        sys.stdout.flush()
        done += len(texts)
        if problem:
            sys.exit(f"error: line {done + 1:,}: {problem}")
    if model.truncated:
        print(f"{model.truncated:,} texts were cut to {model.runner.encoder.length:,} tokens.", file=sys.stderr)


def _arrived() -> Iterator[list[bytes]]:
    """Yield the lines of standard input, never waiting for more than one. Early groups are small, for a quick start."""
    most, unfinished = 1, list[bytes]()
    while data := sys.stdin.buffer.read1(1 << 18):  # type: ignore[union-attr]
        *lines, rest = data.split(b"\n")
        if lines:
            lines[0], unfinished = b"".join([*unfinished, lines[0]]), []
        unfinished.append(rest)
        while lines:
            yield lines[:most]
            lines, most = lines[most:], min(32 * most, 1024)
    if last := b"".join(unfinished):
        yield [last]
