"""Compile a step that `benchmarks.compiled_step` wrote for a card that is not here, and estimate its time.

The memory is XLA's own plan. The time is no measurement: each launch is given the longest of its arithmetic, its
traffic and three microseconds, at rates that a card seldom holds. It needs only JAX with its CUDA plug-in.
"""

import argparse
import collections
import dataclasses
import json
import math
import os
import pathlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_LAUNCH = 3e-6  # seconds
_INSTRUCTION = re.compile(
    r"\s*(?:ROOT )?%(?P<name>\S+) = (?P<type>\(.*?\)|\S+) (?P<op>[\w-]+)\((?P<inputs>.*?)\)(?P<rest>.*)"
)
_ARRAY = re.compile(r"\b(?!s8)(?:pred|[a-z]+(\d+))\[([\d,]*)\]")  # Arrays of s8 are cuBLAS's workspace.


@dataclasses.dataclass(frozen=True)
class Card:
    capability: tuple[int, int]
    cores: int
    shared_kb: int  # that one block may have
    threads: int  # on a core
    memory: float
    bandwidth: float  # These three are the rates that large kernels reach, and not the data sheet's.
    half_rate: float
    float32_rate: float

    def description(self) -> str:
        own = {
            "core_count": self.cores,
            "threads_per_core_limit": self.threads,
            "shared_memory_per_block_optin": self.shared_kb << 10,
            "shared_memory_per_core": self.shared_kb + (self.capability[0] > 7) << 10,
            "device_memory_size": int(self.memory),
            "memory_bandwidth": int(self.bandwidth / 0.8),
            "l2_cache_size": (50 if self.capability[0] > 8 else 4) << 20,
            "fpus_per_core": 128 if self.capability[0] > 7 else 64,
            "clock_rate_ghz": 1.98 if self.capability[0] > 8 else 1.59,
            "threads_per_warp": 32,
            "threads_per_block_limit": 1024,
            "shared_memory_per_block": 48 << 10,
            **dict.fromkeys(("registers_per_core_limit", "registers_per_block_limit"), 1 << 16),
            **{f"block_dim_limit_{axis}": 2 ** (31 if axis == "x" else 16) - 1 for axis in "xyz"},
            "cuda_compute_capability": "{{ major: {} minor: {} }}".format(*self.capability),
        }
        fields = " ".join(f"{name}: {value}" for name, value in own.items())
        return f'platform_name: "CUDA" dnn_version_info {{ major: 9 minor: 10 }} gpu_device_info {{ {fields} }}'


CARDS = {
    "h100": Card((9, 0), 132, 227, 2048, 85e9, 2.7e12, 600e12, 50e12),
    "t4": Card((7, 5), 40, 64, 1024, 15.8e9, 250e9, 35e12, 5e12),  # It has no bfloat16: write the step in float16.
}


class Array(NamedTuple):
    bits: int
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return self.bits // 8 * math.prod(self.shape)


class Launch(NamedTuple):
    what: str
    traffic: int
    operations: int
    seconds: float


def compiled(text: str, card: Card) -> Any:
    flags = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"  # Tuning would need the card.
    os.environ.update(XLA_FLAGS=f"{flags} {os.environ.get('XLA_FLAGS', '')}", JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1")
    import jax
    import jax.extend
    from jax._src import xla_bridge
    from jax._src.lib import xla_client
    from jax.experimental import topologies
    from jax.interpreters import mlir

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    xla_bridge._discover_and_register_pjrt_plugins()
    (device,) = topologies.get_topology_desc("card", "cuda", target_config=card.description(), topology="1x1x1").devices
    with mlir.make_ir_context():
        module = mlir.ir.Module.parse(text)
    return device.client.compile(module, xla_client.DeviceList((device,)), jax.extend.backend.get_compile_options(1, 1))


def launches(program: str, card: Card) -> list[Launch]:
    """Return what one step launches. A loop's body counts for every turn, and every branch of a choice counts."""
    parts = re.findall(r"^(ENTRY )?%(\S+) [^\n]*\n(.*?)^}", program, re.MULTILINE | re.DOTALL)
    bodies = {"" if entry else name: body for entry, name, body in parts}

    def of(name: str) -> Iterator[Launch]:
        lines = list(filter(None, map(_INSTRUCTION.fullmatch, bodies[name].splitlines())))
        results = {one["name"]: _arrays(one["type"]) for one in lines}
        for one in lines:
            if one["op"] == "while":
                turns = re.search(r'trip_count":{"n":"(\d+)', one["rest"])
                yield from list(of(re.findall(r"body=%([\w.-]+)", one["rest"])[0])) * int(turns[1] if turns else 1)
            elif one["op"] in ("conditional", "call"):
                yield from (launch for inner in re.findall(r"%([\w.-]+)", one["rest"]) for launch in of(inner))
            elif one["op"] in ("fusion", "custom-call", "copy", "sort"):
                inputs = [array for given in re.findall(r"%([\w.-]+)", one["inputs"]) for array in results[given]]
                yield _launch(inputs, results[one["name"]], one["rest"], card)

    return list(of(""))


def _arrays(kind: str) -> list[Array]:
    found = _ARRAY.findall(kind)
    return [Array(int(bits or 8), tuple(map(int, filter(None, sizes.split(","))))) for bits, sizes in found]


def _launch(inputs: list[Array], outputs: list[Array], attributes: str, card: Card) -> Launch:
    traffic, operations, seconds = sum(one.size for one in inputs + outputs), 0, _LAUNCH
    if axis := re.search(r'lhs_contracting_dimensions":\["(\d+)', attributes):
        operations = 2 * math.prod(outputs[0].shape) * inputs[0].shape[int(axis[1])]
        seconds = max(seconds, operations / (card.half_rate if inputs[0].bits == 16 else card.float32_rate))
    largest = max(inputs + outputs, key=lambda one: one.size)
    what = f"{'product' if operations else 'pass'} with {largest.bits}-bit {list(largest.shape)}"
    return Launch(what, traffic, operations, max(seconds, traffic / card.bandwidth))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", type=pathlib.Path)
    parser.add_argument("--card", choices=CARDS, default="h100")
    parser.add_argument("--top", type=int, default=0, help="kinds of launch to list, by their share of the time")
    parser.add_argument("--dump", type=pathlib.Path, help="a file for the compiled program's text")
    flags = parser.parse_args()
    text, card = flags.step.read_text(), CARDS[flags.card]
    about, program = json.loads(text.partition("\n")[0].removeprefix("//")), compiled(text, card)
    memory, step = program.get_compiled_memory_stats(), launches(hlo := program.hlo_modules()[0].to_string(), card)
    if flags.dump:
        flags.dump.write_text(hlo)
    seconds, shares = sum(one.seconds for one in step), collections.defaultdict[str, float](float)
    for one in step:
        shares[one.what] += one.seconds / seconds
    for what in sorted(shares, key=shares.__getitem__, reverse=True)[: flags.top]:
        print(f"{shares[what]:5.1%}  {what}")
    result = {
        "temporary_gb": round(memory.temp_size_in_bytes / 1e9, 1),
        "peak_gb": round((memory.temp_size_in_bytes + memory.argument_size_in_bytes) / 1e9, 1),
        "launches": len(step),
        "traffic_gb": round(sum(one.traffic for one in step) / 1e9, 1),
        "estimated_ms": round(1e3 * seconds, 2),
        "products_alone_ms": round(1e3 * sum(one.operations for one in step) / card.half_rate, 2),
        "estimated_tokens_per_second": round(about["rows"] * about["length"] / seconds, -3),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
