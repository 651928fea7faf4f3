"""The cluster that this process is a worker of, as TF_CONFIG or Slurm's variables describe it."""

import contextlib
import dataclasses
import json
import os
import socket
import time

import tensorflow as tf

from maskwright.errors import UserError

_PRESENT = b"maskwright"


@dataclasses.dataclass(frozen=True)
class Cluster:
    addresses: list[str]  # the chief's first
    index: int

    def as_tf_config(self) -> str:
        return json.dumps({"cluster": {"worker": self.addresses}, "task": {"type": "worker", "index": self.index}})

    def assemble(self) -> None:
        """Return when every worker has started. TensorFlow's own wait has no end, and cannot be interrupted."""
        host, _, port = self.addresses[0].rpartition(":")
        if self.index == 0:
            _call_the_roll(int(port), len(self.addresses) - 1)
            return
        while True:
            with contextlib.suppress(OSError), socket.create_connection((host.strip("[]"), int(port)), 5) as chief:
                chief.sendall(_PRESENT)
                chief.settimeout(None)
                if chief.recv(len(_PRESENT), socket.MSG_WAITALL) == _PRESENT:
                    return
            time.sleep(0.2)


def _call_the_roll(port: int, others: int) -> None:
    """On the port that TensorFlow takes next."""
    both = {"family": socket.AF_INET6, "dualstack_ipv6": True} if socket.has_dualstack_ipv6() else {}
    present: list[socket.socket] = []
    with socket.create_server(("", port), **both) as server:  # type: ignore[arg-type]
        while len(present) < others:
            caller, _ = server.accept()
            caller.settimeout(5)
            with contextlib.suppress(OSError):
                present += [caller] * (caller.recv(len(_PRESENT)) == _PRESENT)
    for caller in present:
        with caller:
            caller.sendall(_PRESENT)


def configured() -> Cluster | None:
    if config := os.environ.get("TF_CONFIG", "").strip().removeprefix("{}"):
        return _from_tf_config(config)
    return _from_slurm() if int(os.environ.get("SLURM_STEP_NUM_TASKS") or 1) > 1 else None


def _from_tf_config(text: str) -> Cluster | None:
    try:
        config = json.loads(text)
        if not (jobs := config.get("cluster")):
            return None
        if others := sorted(jobs.keys() - {"chief", "master", "worker"}):
            raise UserError(f"TF_CONFIG has {others[0]!r} tasks. Only a chief and workers are used: remove the rest.")
        addresses = [address for job in ("chief", "master", "worker") for address in jobs.get(job, [])]
        if len(set(addresses)) < len(addresses) or not all(
            address.rpartition(":")[2].isdecimal() for address in addresses
        ):
            raise ValueError
        return Cluster(addresses, addresses.index(jobs[config["task"]["type"]][int(config["task"]["index"])]))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UserError(
            'TF_CONFIG is not valid. Write it as {"cluster": {"worker": ["HOST:PORT", "HOST:PORT"]}, '
            '"task": {"type": "worker", "index": 0}}, with each address once.'
        ) from None


def _from_slurm() -> Cluster:
    try:
        # Jobs that share a node must not share ports. Slurm deals out the GPUs, so these counts are only formal.
        port = 20_000 + 16 * (int(os.environ.get("SLURM_JOB_ID") or 0) % 750)
        resolver = tf.distribute.cluster_resolver.SlurmClusterResolver(
            port_base=port, gpus_per_node=1024, gpus_per_task=1, auto_set_gpu=False
        )
        return Cluster(resolver.cluster_spec().job_tasks("worker"), int(os.environ["SLURM_PROCID"]))
    except (RuntimeError, ValueError, KeyError) as error:
        raise UserError(f"Slurm's variables are incomplete ({error}). Start with `srun`, or set TF_CONFIG.") from None
