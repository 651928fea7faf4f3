"""The cluster that this process is a worker of, as TF_CONFIG or Slurm's variables describe it."""

import dataclasses
import json
import os

import tensorflow as tf

from maskwright.errors import UserError


@dataclasses.dataclass(frozen=True)
class Cluster:
    addresses: list[str]  # the chief's first
    index: int

    def as_tf_config(self) -> str:
        return json.dumps({"cluster": {"worker": self.addresses}, "task": {"type": "worker", "index": self.index}})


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
