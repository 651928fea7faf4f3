"""Four workers, each in a network namespace of its own behind a link with delay, against one device.

Then the same with one link cut halfway, after which three workers resume. It needs root, and iproute2.
"""

import argparse
import collections
import contextlib
import fcntl
import os
import select
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence

import numpy as np
from safetensors.numpy import load_file

from benchmarks.processes import Worker, cluster, logged, logged_step, run, until_step
from benchmarks.results.agreement import ROUNDING
from maskwright.errors import TRY_AGAIN

RECIPE = ("--model=bert-tiny", "--train_steps=40", "--batch_size=12", "--seq_length=64", "--learning_rate=1e-3")
EXACT = ("--precision=float32", "--dropout=0", "--log_every=1", "--eval_rows=16", "--save_every=10")
WORKERS, CUT_AT = 4, 24
_TUNSETIFF, _IFF_TUN, _IFF_NO_PI = 0x400454CA, 0x1, 0x1000  # from Linux's if_tun.h


class Switch(threading.Thread):
    """A carrier of IP packets between TUN devices. It delays each, which not every kernel can do by itself."""

    def __init__(self, wires: list[int], delay: float) -> None:
        super().__init__(daemon=True)
        self.wires, self.delay = wires, delay
        self.cut: int | None = None  # the wire whose packets are lost

    def run(self) -> None:
        with contextlib.suppress(OSError):  # the devices go with their namespaces
            self._carry()

    def _carry(self) -> None:
        under_way: collections.deque[tuple[float, int, bytes]] = collections.deque()
        while True:
            wait = max(0, under_way[0][0] - time.monotonic()) if under_way else None
            for wire in select.select(self.wires, [], [], wait)[0]:
                packet = os.read(wire, 1 << 16)
                if packet[16:19] == bytes([10, 77, 0]) and self.cut not in (wire, to := self.wires[packet[19] - 1]):
                    under_way.append((time.monotonic() + self.delay, to, packet))
            while under_way and under_way[0][0] <= time.monotonic():
                os.write(*under_way.popleft()[1:])


def ip(command: str) -> None:
    subprocess.run(["ip", *command.split()], check=True)


@contextlib.contextmanager
def network(delay_ms: float) -> Iterator[tuple[Switch, dict[str, str]]]:
    """Make the switch, and each host's namespace with its address. None of them can reach another network."""
    hosts, wires = {f"mw{os.getpid()}-{index}": f"10.77.0.{index + 1}" for index in range(WORKERS)}, []
    with contextlib.ExitStack() as stack:
        for name, address in hosts.items():
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
            wires.append(os.open("/dev/net/tun", os.O_RDWR))
            fcntl.ioctl(wires[-1], _TUNSETIFF, struct.pack("16sH22x", name.encode(), _IFF_TUN | _IFF_NO_PI))
            ip(f"link set dev {name} netns {name}")
            ip(f"-n {name} address add {address}/24 dev {name}")
            ip(f"-n {name} link set dev {name} up mtu 60000")
            ip(f"-n {name} link set dev lo up")
        (switch := Switch(wires, delay_ms / 1000)).start()
        yield switch, hosts


def expect(status: int, workers: Sequence[Worker]) -> None:
    if (statuses := [worker.wait() for worker in workers]) != [status] * len(workers):
        sys.exit(
            "\n".join([*(worker.output[-3000:] for worker in workers), f"The statuses are {statuses}, not {status}."])
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Give the flags of pretrain.run for the text.")
    parser.add_argument("--delay_ms", type=float, default=5, help="of each packet, in each direction")
    flags, passed_on = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as root, network(flags.delay_ms) as (switch, hosts):
        alone, whole, cut = (
            [*RECIPE, *EXACT, *passed_on, f"--output_dir={root}/{name}"] for name in ("alone", "whole", "cut")
        )
        run("pretrain.run", *alone, "--keep_every=1")

        def distance(folder: str) -> float:
            ours, theirs = (load_file(f"{root}/{one}/model.safetensors") for one in (folder, "alone/model"))
            return max(np.abs(ours[name] - theirs[name]).max() for name in ours)

        def compare(title: str, name: str) -> None:
            ours, theirs = (np.array([line["loss"] for line in logged(f"{root}/{one}")]) for one in (name, "alone"))
            weights, losses = distance(f"{name}/model"), np.abs(ours - theirs).max()
            print(f"{title}: weights within {weights:.1e}, losses within {losses:.1e}.", flush=True)
            if not weights <= ROUNDING:
                sys.exit(f"That is more than rounding, {ROUNDING:g}.")

        print(f"On one device the weights moved by up to {distance('alone/checkpoints/step-000000001'):.1e}.")
        with cluster(WORKERS, "pretrain.run", whole, hosts) as workers:
            expect(0, workers)
        compare("Four workers", "whole")
        with cluster(WORKERS, "pretrain.run", cut, hosts) as workers:
            until_step(CUT_AT, f"{root}/cut", workers)
            switch.cut = switch.wires[-1]
            began = time.monotonic()
            expect(TRY_AGAIN, workers)
        seconds, step = time.monotonic() - began, logged_step(f"{root}/cut")
        print(
            f"A link was cut after step {step}, and all four stopped with status 75 within {seconds:.0f} s.", flush=True
        )
        with cluster(WORKERS - 1, "pretrain.run", cut, hosts) as workers:
            expect(0, workers)
        compare("Three workers resumed", "cut")


if __name__ == "__main__":
    main()
