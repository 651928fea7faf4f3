"""Write one update of `pretrain.run` as StableHLO, for `benchmarks.speed.accelerator` to run without TensorFlow.

It holds masking, the gradient and the optimizer. Weights are its arguments, so the file has none.
"""

import dataclasses
import json
import math
import re
from typing import Any

from maskwright import storage
from maskwright.cli import Command
from maskwright.errors import UserError
from maskwright.flags import REQUIRED, flag
from maskwright.hardware.devices import Devices, Mode
from maskwright.runtime import tf
from maskwright.training import memory
from maskwright.training.initialization import shared_defaults, starting_model
from maskwright.training.run_folder import RunPaths
from maskwright.training.step import Step
from pretrain.objectives import OBJECTIVES
from pretrain.objectives.masking import Masking
from pretrain.settings import PretrainSettings


class StepSettings(PretrainSettings):
    output: str = flag(REQUIRED, "The .mlir file to write.")
    card_gb: float = flag(80.0, "The card's memory, to which the batch is split as in a run.", above=0)
    corpus: str = flag(".", "Not used.")
    output_dir: str = flag(".", "Not used.")


def write(settings: StepSettings) -> None:
    if settings.embeds:
        raise UserError("Only a step that masks is written. Choose --objective=mlm or rtd.")
    kind = OBJECTIVES[settings.objective]
    settings = settings.with_defaults(model=kind.default_model)
    spec = starting_model(settings, RunPaths.under(settings.output_dir))
    settings = settings.with_defaults(**shared_defaults(settings, spec))
    dtype = tf.as_dtype("bfloat16" if settings.precision == "auto" else settings.precision)  # it is for an accelerator
    card = dataclasses.replace(Devices.one(), dtype=dtype, mode=Mode.XLA, memory=settings.card_gb * 1e9)
    specs = kind.plan(settings, spec)
    settings = memory.fitted(settings, specs.values(), card, settings.seq_length or 0, settings.mask_rate)
    step = Step(kind.build(settings, specs, dtype), settings, card)

    def update(ids: Any, segment_ids: Any, word_starts: Any, row: Any, number: Any, rate: Any) -> Any:
        batch = {"ids": ids, "segment_ids": segment_ids, "word_starts": word_starts, "row": row}
        totals = step.on_replica(batch, number, rate, tf.constant(1.0), tf.constant(0.0))
        return totals["loss"], totals["gradient_norm"]

    shape = (settings.batch_size, settings.seq_length or 0)
    inputs = (*(tf.ones(shape, kind) for kind in (tf.int32, tf.int32, tf.bool)), tf.ones(shape[:1], tf.int64))
    compiled = tf.function(update, jit_compile=True, autograph=False)
    numbers = tf.constant(1, tf.int64), tf.constant(1e-4)
    text = portable(compiled.experimental_get_compiler_ir(*inputs, *numbers)(stage="stablehlo"))
    captured = compiled.get_concrete_function(*inputs, *numbers).captured_inputs
    variables = (tf.raw_ops.ReadVariableOp(resource=x, dtype=tf.float32) for x in captured if x.dtype == tf.resource)
    rate = Masking.of(settings).max_rate
    about = {
        "rows": shape[0],
        "length": shape[1],
        "accumulation_steps": settings.accumulation_steps,
        "recompute": settings.recompute,
        "precision": dtype.name,
        "mask_rate": rate,
        "tokens": spec.tokenizer.size,
        # The Trainer has no other objective to compare with.
        "flops_per_token": flops_per_token(spec.shape, shape[1], rate) if settings.objective == "mlm" else None,
        "config": spec.config,
        "moments": [[float(tf.reduce_mean(x)), float(tf.math.reduce_std(x))] for x in variables],
    }
    storage.write(settings.output, f"// {json.dumps(about)}\n{text}".encode())
    print(f"Wrote {len(text) / 1e6:.1f} MB to {settings.output}")


def portable(text: str) -> str:
    """Replace the operations of XLA's inner dialect that TensorFlow leaves, which a GPU's plug-in refuses."""
    text = text.replace(" mhlo.copy ", " stablehlo.convert ")
    return re.sub(r" mhlo\.erf (\S+) : (\S+)", r" chlo.erf \1 : \2 -> \2", text)


def flops_per_token(config: dict[str, Any], length: int, rate: float) -> float:
    """Count the products' arithmetic, forward and back. The last feed-forward runs at masked places only."""
    hidden, layers, masked = config["hidden_size"], config["num_hidden_layers"], math.ceil(rate * length) / length
    width, modern = config.get("embedding_size", hidden), config["model_type"] == "modernbert"
    windowed = layers - math.ceil(layers / config["global_attn_every_n_layers"]) if modern else 0
    keys = (layers - windowed) * length + windowed * min(length, config.get("local_attention", 0))
    rest = hidden**2 + (3 if modern else 2) * hidden * config["intermediate_size"]
    ends = masked * width * (hidden + config["vocab_size"]) + (width != hidden) * width * hidden
    return 6 * (layers * 3 * hidden**2 + 2 * hidden * keys + (layers - 1 + masked) * rest + ends)


if __name__ == "__main__":
    Command(StepSettings, write, __doc__).main()
