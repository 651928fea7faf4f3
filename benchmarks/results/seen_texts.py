"""How much a test score is lifted if masked LM has seen the test texts, though not their labels.

A table is cut into a training part and two held-out ones. One model is pretrained on the training texts and those of
the first, and its twin on the training texts and those of the second. Each is fine-tuned, and scored on both. The lift
is the mean of seen minus unseen, in which the parts' difficulty and the models' quality cancel.
"""

import argparse
import tempfile

import numpy as np
import pandas
from scipy import stats

from finetune.plan import before_reading
from finetune.reading import read_dataset
from finetune.settings import FinetuneSettings
from maskwright import api


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train_file", required=True)
    parser.add_argument("--label_column", default="label")
    parser.add_argument("--init_from", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seq_length", type=int, default=32)
    parser.add_argument("--seeds", type=int, default=3)
    flags = parser.parse_args()
    lifts = []
    for seed in range(flags.seeds):
        given = {name: getattr(flags, name) for name in ("train_file", "label_column", "init_from")}
        settings = FinetuneSettings(**given, output_dir="none", dev_fraction=0.4, test_fraction=0.4, seed=seed)
        parts = {
            name: pandas.DataFrame({"text": part.texts, "label": [row.cells[0] for row in part.rows]})
            for name, part in read_dataset(before_reading(settings)).splits.items()
        }
        gaps = []
        for seen, unseen in (("dev", "test"), ("test", "dev")):
            with tempfile.TemporaryDirectory() as folder:
                start = api.pretrain(
                    init_from=flags.init_from,
                    corpus=pandas.concat([parts["train"], parts[seen]])[["text"]],
                    eval_corpus=parts[unseen][["text"]],
                    **{"train_steps": flags.steps, "batch_size": 32, "seq_length": flags.seq_length},
                    **{
                        "learning_rate": 1e-3,
                        "mask_rate": 0.2,
                        "eval_every": 0,
                        "seed": seed,
                        "output_dir": f"{folder}/start",
                    },
                )
                scores = api.finetune(
                    **{f"{name}_file": part for name, part in parts.items()},
                    **{"init_from": start, "holdout": "exact", "eval_every": 0, "baseline": False},
                    **{"seed": seed, "output_dir": f"{folder}/tuned"},
                )
            assert scores
            gaps.append(100 * (scores[seen]["accuracy"] - scores[unseen]["accuracy"]))
            print(
                f"Seed {seed}: {scores[seen]['accuracy']:.4f} seen, {scores[unseen]['accuracy']:.4f} unseen", flush=True
            )
        lifts.append(np.mean(gaps))
    each = ", ".join(f"{lift:+.2f}" for lift in lifts)
    print(f"Lift: {np.mean(lifts):+.2f} points, with a standard error of {stats.sem(lifts):.2f} ({each})")


if __name__ == "__main__":
    main()
