"""nDCG@10 on a BEIR collection, before and after contrastive pretraining on its documents alone."""

import argparse
import json
import pathlib
import tempfile

from benchmarks.processes import run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to pretrain.run.")
    parser.add_argument("--beir_dir", required=True)
    parser.add_argument("--init_from", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--output_dir", help="keeps the run")
    flags, passed_on = parser.parse_known_args()
    beir = pathlib.Path(flags.beir_dir)
    splits = [f"--dev_file={beir / 'qrels/train.tsv'}", f"--test_file={beir / 'qrels/test.tsv'}"]
    print("| Model | Training queries | Test queries | 95% interval | Test recall@100 |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        adapted = flags.output_dir or f"{folder}/adapted"
        text = [f"--corpus={beir / 'corpus.jsonl'}", "--text_column=title,text"]
        run(
            "pretrain.run",
            "--flagfile=embedding",
            f"--init_from={flags.init_from}",
            *text,
            f"--output_dir={adapted}",
            *passed_on,
        )
        for name, model in (("After", adapted), ("Before", flags.init_from)):
            scoring = ["--evaluate_only", f"--init_from={model}", f"--beir_dir={beir}", f"--output_dir={folder}/{name}"]
            results = json.loads(run("finetune.run", *scoring, *splits))
            low, high = results["intervals"]["test"]["ndcg_at_10"]
            print(_row(name, results, f"{100 * low:.1f} to {100 * high:.1f}"), flush=True)
        print(_row("BM25", results["baseline"], ""))


def _row(name: str, scores: dict[str, dict[str, float]], interval: str) -> str:
    train, test = (f"{100 * scores[split]['ndcg_at_10']:.1f}" for split in ("dev", "test"))
    return f"| {name} | {train} | {test} | {interval} | {100 * scores['test']['recall_at_100']:.1f} |"


if __name__ == "__main__":
    main()
