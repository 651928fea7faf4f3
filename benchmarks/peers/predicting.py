"""Label the JSON string on each line of standard input with Transformers' `pipeline`, in order of their length."""

import argparse
import json
import sys

import transformers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    classify, texts = (
        transformers.pipeline("text-classification", parser.parse_args().model),
        list(map(json.loads, sys.stdin)),
    )
    order = sorted(range(len(texts)), key=lambda at: len(texts[at]))
    answers = dict(zip(order, classify([texts[at] for at in order], batch_size=32, truncation=True), strict=True))
    print(*(json.dumps(answers[at]) for at in range(len(texts))), sep="\n")


if __name__ == "__main__":
    main()
