"""Compile and time a step that `benchmarks.compiled_step` wrote, on whatever device JAX has. It needs only JAX.

Prints one JSON object. The rows are full and random, and the weights are drawn as a new model's are. Both are the same
on every device, so the losses and gradient norms should agree.
"""

import argparse
import json
import pathlib
import re
import statistics
import sys
import time
import timeit
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

INPUTS, RESULTS = 6, 2  # the variables follow both, in the same order
RATE = np.float32(1e-4)
_TYPES = {"i1": "bool", "i32": "int32", "i64": "int64", "f32": "float32"}


def load(text: str) -> tuple[Any, list[tuple[tuple[int, ...], str]]]:
    """Return the compiled step, which updates its variables in place as in TensorFlow, and its arguments' types."""
    (signature,) = re.findall(r"@main\(.*?\) ->", text)
    argument = re.compile(r"%arg(\d+): tensor<((?:\d+x)*)(\w+)>")
    types = [(tuple(map(int, shape.split("x")[:-1])), _TYPES[kind]) for _, shape, kind in argument.findall(signature)]

    def aliased(found: re.Match[str]) -> str:
        variable = int(found[1]) - INPUTS
        return found[0] + f" {{tf.aliasing_output = {RESULTS + variable} : i32}}" * (variable >= 0)

    backend, options = jax.extend.backend.get_backend(), jax.extend.backend.get_compile_options(1, 1)
    text = text.replace(signature, argument.sub(aliased, signature))
    return backend.compile_and_load(text, backend.devices()[:1], options), types


def train(step: Any, types: list[tuple[tuple[int, ...], str]], about: dict[str, Any], steps: int) -> dict[str, Any]:
    """Time the step on one batch. The first step is a warm-up, and is not timed."""
    random = np.random.default_rng(0)
    ids, *others = [np.ones(*kind) for kind in types[: INPUTS - 1]]
    inputs = jax.device_put([random.integers(about["tokens"], size=ids.shape, dtype=np.int32), *others, RATE])
    variables = [
        jnp.asarray(mean + deviation * random.standard_normal(shape, np.float32))
        for (shape, _), (mean, deviation) in zip(types[INPUTS:], about["moments"], strict=True)
    ]
    result = {}
    for name, count in {"first": 1, "last": steps}.items():
        began = time.perf_counter()
        for _ in range(count):
            loss, norm, *variables = step.execute([*inputs, *variables])
        jax.block_until_ready(variables)
        seconds = time.perf_counter() - began
        if not np.isfinite(norm):
            sys.exit("The gradient is not finite, so the update was skipped and the time would be too short.")
        result[name] = {"loss": float(loss), "gradient_norm": float(norm)}
    return result | {"tokens_per_second": steps * ids.size / seconds}


def matrix_rate(precision: str) -> float:
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jax.random.normal(jax.random.key(0), (size, size), precision)
    product = jax.jit(lambda x: jnp.matmul(x, x, precision="highest" if precision == "float32" else None))
    return (
        2 * size**3 / statistics.median(timeit.repeat(lambda: product(matrix).block_until_ready(), number=1, repeat=21))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", type=pathlib.Path)
    parser.add_argument("--steps", type=int, default=0, help="to time; with 0 it is only compiled, for its memory")
    flags = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    text = flags.step.read_text()
    about = json.loads(text.partition("\n")[0].removeprefix("//"))
    step, types = load(text)
    memory = step.get_compiled_memory_stats()
    result = {
        "device": jax.devices()[0].device_kind,
        "temporary_mb": memory.temp_size_in_bytes >> 20,
        "peak_mb": (memory.temp_size_in_bytes + memory.argument_size_in_bytes) >> 20,
    }
    if flags.steps:
        result |= train(step, types, about, flags.steps) | {"matrix_rate": matrix_rate(about["precision"])}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
