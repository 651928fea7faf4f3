"""The flags that say what a batch is, and how it is laid on devices."""

from maskwright.flags import Settings, Topic, flag


class DeviceSettings(Settings):
    seq_length: int | None = flag(
        None, "Tokens in a row. Default: 128, or the model's limit if lower.", at_least=8, topic=Topic.LONG_TEXTS
    )
    batch_size: int = flag(
        32, "Rows in one update, over all devices and accumulation steps.", at_least=1, topic=Topic.HARDWARE
    )
    accumulation_steps: int = flag(
        1, "Cut each batch into this many parts, or into more if they would not fit in memory.", at_least=1, free=True
    )
    precision: str = flag(
        "auto",
        "The arithmetic; weights stay float32. auto takes the fastest that the hardware has.",
        choices=("auto", "float32", "bfloat16", "float16"),
        free=True,
    )
    strategy: str = flag(
        "auto",
        "auto uses every local GPU, and a cluster if TF_CONFIG or Slurm describes one.",
        choices=("auto", "single", "mirrored", "multi_worker", "tpu"),
        free=True,
    )
    tpu: str = flag("local", "For --strategy=tpu: `local` on a TPU VM, or a pod's name.", free=True)
    peer_timeout: float = flag(600.0, "Seconds to wait for another worker before giving up.", above=0, free=True)
    steps_per_call: int | None = flag(
        None,
        "Steps that run before the host waits for their results. Default: 20 on a TPU, 10 on a GPU, and else 1.",
        at_least=1,
        at_most=1000,
        free=True,
    )
    deterministic: bool = flag(
        False, "On a GPU, use only operations that give the same bits each time. They can be slower.", free=True
    )
    recompute: bool = flag(False, "Run each layer again for its gradient, to save memory.", free=True)
    xla: bool | None = flag(
        None, "Compile all of the step with XLA, or none of it. Default: the parts that gain.", free=True
    )

    def idle(self) -> dict[str, str | None]:
        return super().idle() | {"tpu": None if self.strategy == "tpu" else "without --strategy=tpu"}
