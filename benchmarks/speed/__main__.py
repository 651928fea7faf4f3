"""Real tokens a second and peak memory, taking turns with Transformers' Trainer at its best. The input is included."""

import argparse
import dataclasses
import json
import pathlib
import statistics
import tempfile
from typing import Any

from benchmarks.compiled_step import flops_per_token
from benchmarks.processes import TUNED_ALLOCATOR, logged, measured, run, spread

UNTIMED_STEPS = 3
TOKENS, RATE = 4096, 0.15  # in a batch, and masked, as in the flagfile
_SHAPE = {"num_hidden_layers": 12, "hidden_size": 256, "num_attention_heads": 4, "intermediate_size": 1024}


@dataclasses.dataclass(frozen=True)
class Case:
    config: dict[str, Any]
    dropout: float
    precision: str = "auto"
    tuned: bool = True
    environment: dict[str, str] = dataclasses.field(default_factory=TUNED_ALLOCATOR.copy)  # the peer's
    length: int = 128

    @property
    def shape(self) -> list[str]:
        return [f"--seq_length={self.length}", f"--batch_size={TOKENS // self.length}"]


_ELECTRA = {"model_type": "electra", "embedding_size": 128, **_SHAPE}
_MODERNBERT = {"model_type": "modernbert", **_SHAPE}
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
CASES = {
    "electra_dropout": Case(_ELECTRA, 0.1),
    "electra": Case(_ELECTRA, 0.0),
    "modernbert": Case(_MODERNBERT, 0.0),
    "modernbert_long": Case(_MODERNBERT, 0.0, length=2048),
    "modernbert_huge_pages": Case(_MODERNBERT, 0.0, environment=TUNED_ALLOCATOR | _HUGE_PAGES),
    "electra_float32": Case(_ELECTRA, 0.0, "float32"),
    "modernbert_float32": Case(_MODERNBERT, 0.0, "float32"),
    "trainer_as_documented": Case(_ELECTRA, 0.1, tuned=False, environment={}),
}


def our_flags(case: Case, flags: argparse.Namespace, folder: str) -> list[str]:
    pathlib.Path(folder, "config.json").write_text(json.dumps(case.config))
    given = ["--flagfile=configs/electra_small_mlm.flags", f"--corpus={flags.corpus}", f"--precision={case.precision}"]
    given += [
        f"--model={folder}/config.json",
        f"--tokenizer={flags.tokenizer}",
        f"--dropout={case.dropout}",
        *case.shape,
    ]
    return [*given, f"--train_steps={flags.steps}", "--log_every=1", "--eval_rows=32", f"--output_dir={folder}/ours"]


def one_round(case: Case, flags: argparse.Namespace, folder: str) -> tuple[float, float, float, float, float]:
    """Return our speed and the peer's, our memory and the peer's, and the arithmetic in a token."""
    both = [f"--corpus={flags.corpus}", f"--precision={case.precision}", *case.shape]
    _, our_memory = measured("pretrain.run", *our_flags(case, flags, folder))
    our_speed = statistics.harmonic_mean(
        [line["tokens_per_second"] for line in logged(f"{folder}/ours") if line["step"] > UNTIMED_STEPS]
    )
    peer = [f"--like={folder}/ours/model", f"--steps={flags.steps}", f"--output_dir={folder}/peer", *both]
    result, memory = measured(
        "benchmarks.peers.pretraining", *peer, *["--tuned"] * case.tuned, environment=case.environment
    )
    config = json.loads(pathlib.Path(folder, "ours/model/config.json").read_text())
    flops = flops_per_token(config, case.length, RATE)
    return our_speed, json.loads(result)["tokens_per_second"], our_memory, memory, flops


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True)
    parser.add_argument("--tokenizer", default="google-bert/bert-base-uncased")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=20, help="of each side in each round; give hundreds on a GPU")
    flags = parser.parse_args()

    print("| Case | Our tokens/s | The Trainer's | Ratio | Our peak MB | The Trainer's | GFLOP/s | Our share of that |")
    print("|---" * 8 + "|")
    for name in flags.cases:
        rounds, rate, case = [], 0.0, CASES[name]
        for _ in range(flags.rounds):
            with tempfile.TemporaryDirectory() as folder:
                rounds.append(one_round(case, flags, folder))
            rate = max(rate, json.loads(run("benchmarks.speed.matrix_rate", f"--precision={case.precision}"))["flops"])
        ours, peer, our_memory, memory, flops = zip(*rounds, strict=True)
        ratios = [mine / theirs for mine, theirs in zip(ours, peer, strict=True)]
        cells = [name, spread(ours), spread(peer), spread(ratios, 2), f"{max(our_memory):,.0f}", f"{max(memory):,.0f}"]
        print(
            "|",
            " | ".join(cells),
            f"| {rate / 1e9:,.0f} | {statistics.median(ours) * flops[0] / rate:.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
