"""Run a user's commands one after another on the installed libraries' docstrings, and say what came of them."""

import json
import os
import pathlib
import shlex
import subprocess
import sys

from demo import docstrings

FOLDER = pathlib.Path("runs/demo")
SENTENCE = "Fit the estimator on the training samples and return the predicted class of each."


def main() -> None:
    data, vocabulary, pretrained = FOLDER / "data", FOLDER / "vocab", FOLDER / "pretrained"
    corpus = f"--corpus={data / 'corpus.txt'}"
    tables = (f"--train_file={data / 'train.csv'}", f"--dev_file={data / 'dev.csv'}")
    print(f"The text: docstrings of {', '.join(docstrings.LIBRARIES)}. The task: which library is this from?")
    docstrings.write(data)

    run("1/4 Learn a vocabulary", "vocab.build", corpus, "--vocab_size=4096", f"--output_dir={vocabulary}")
    recipe = ("--flagfile=configs/laptop.flags", "--train_minutes=2", "--tensorboard_text")
    run("2/4 Pretrain", "pretrain.run", *recipe, corpus, f"--tokenizer={vocabulary}", f"--output_dir={pretrained}")
    starts = (f"--starts=random,{pretrained}", "--epochs=2", f"--output_dir={FOLDER / 'comparison'}")
    run("3/4 Fine-tune with and without that pretraining, three times each", "finetune.compare", *tables, *starts)
    comparison = json.loads((FOLDER / "comparison/comparison.json").read_text())
    run("4/4 Predict", "finetune.predict", f"--model={comparison['starts'][-1]['runs'][0]}", f"--text={SENTENCE}")

    programs = os.path.relpath(pathlib.Path(sys.executable).parent)
    print(f"""
See the curves and the model's guesses:
  {programs}/tensorboard --logdir {FOLDER}

This demo began from random weights, so that it needs no download. A public model usually does better. To start from
one, with your own table of labels and your own folder of documents:
  {programs}/maskwright fit --train_file=labels.csv --corpus=papers/ --minutes=15 --output_dir=runs/fitted

Was the pretraining worth it? {comparison["verdict"]}""")


def run(title: str, module: str, *flags: str) -> None:
    print(f"\n== {title}\n$ {shlex.join(['python', '-m', module, *flags])}", flush=True)
    if subprocess.run([sys.executable, "-m", module, *flags]).returncode:
        sys.exit(f"The demo stopped. `make demo` goes on from here; delete {FOLDER} to start afresh.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
