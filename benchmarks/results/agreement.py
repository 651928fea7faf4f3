"""Fifty float32 steps with dropout on one device, and how far other arrangements end from them.

It exits with status 1 if one of them differs by more than rounding.
"""

import argparse
import signal
import sys
import tempfile

import numpy as np
from safetensors.numpy import load_file

from benchmarks.processes import cluster, logged, run, until_step
from maskwright import runtime
from maskwright.errors import TRY_AGAIN

RECIPE = ("--model=bert-tiny", "--train_steps=50", "--batch_size=8", "--seq_length=64", "--learning_rate=1e-3")
EXACT = ("--precision=float32", "--dropout=0.1", "--log_every=1", "--eval_rows=16")
ROUNDING = 1e-5  # it has been under 1e-6, and training moves the weights by about 3e-2


def on_two_cpu_devices() -> None:
    runtime.start_tensorflow()
    import tensorflow as tf

    from pretrain.run import COMMAND

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    COMMAND.main()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Give the flags of pretrain.run for the text.")
    given = [*RECIPE, *EXACT, *parser.parse_known_args()[1]]
    with tempfile.TemporaryDirectory() as root:
        names = ("1 device", "2 mirrored devices", "2 workers", "2 workers, then 1")
        alone, mirrored, together, shrinking = ([*given, f"--output_dir={root}/{name}"] for name in names)
        run("pretrain.run", *alone, "--keep_every=1")
        run("benchmarks.results.agreement", *mirrored, "--strategy=mirrored")
        with cluster(2, "pretrain.run", together) as workers:
            if any(worker.wait() for worker in workers):
                sys.exit(workers[0].output)
        with cluster(2, "pretrain.run", shrinking) as workers:
            until_step(24, f"{root}/{names[3]}", workers)
            workers[1].send_signal(signal.SIGTERM)
            if {worker.wait() for worker in workers} != {TRY_AGAIN}:
                sys.exit(workers[0].output)
        run("pretrain.run", *shrinking)

        def distance(folder: str) -> float:
            ours, theirs = (load_file(f"{root}/{one}/model.safetensors") for one in (folder, f"{names[0]}/model"))
            return np.max([np.abs(ours[name] - theirs[name]).max() for name in ours])

        def norms(name: str) -> np.ndarray:
            return np.array([line["gradient_norm"] for line in logged(f"{root}/{name}")])

        print(f"The weights moved by up to {distance(names[0] + '/checkpoints/step-000000001'):.1e}.\n")
        print("| | Largest difference in a weight | In a gradient norm, relative |\n|---|---|---|")
        found = {
            name: (distance(f"{name}/model"), np.abs(norms(name) / norms(names[0]) - 1).max()) for name in names[1:]
        }
        for name, (weight, norm) in found.items():
            print(f"| {name} | {weight:.1e} | {norm:.1e} |")
        if differing := [name for name in found if not np.max(found[name]) <= ROUNDING]:  # NaN differs too
            sys.exit(f"These differ from one device by more than {ROUNDING:g}: {'; '.join(differing)}.")


if __name__ == "__main__":
    on_two_cpu_devices() if "--strategy=mirrored" in sys.argv else main()
