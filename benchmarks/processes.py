"""Each contender runs in a process of its own, as a user would run it."""

import os
import subprocess
import sys

# These double PyTorch's speed on a CPU. Our commands make the same choice for themselves.
TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}


def run(module: str, *flags: str, environment: dict[str, str] | None = None) -> str:
    """The last line that the command printed."""
    command = [sys.executable, "-m", module, *flags]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | (environment or {}))
    if result.returncode:
        sys.exit(f"{module} failed:\n{result.stderr[-2000:]}")
    return result.stdout.splitlines()[-1]
