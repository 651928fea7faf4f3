"""Tuning the process for training on a CPU."""

import contextlib
import ctypes
import os
import pathlib
import re

_MADV_HUGEPAGE, _MADV_COLLAPSE = 14, 25  # from Linux's mman-common.h
_INFO = pathlib.Path("/proc/cpuinfo")
_HUGE_PAGES = pathlib.Path("/sys/kernel/mm/transparent_hugepage/enabled")
_HEAP_HAS_GROWN = (2, 100)  # after this many calls of a step, the heap has most of its size, and then all


def use_huge_pages_after(calls: int) -> None:
    if calls in _HEAP_HAS_GROWN:
        use_huge_pages()


def use_huge_pages() -> None:
    """Move the heap, as far as it has grown, to huge pages, on which a large step is a tenth faster.

    Linux 6.1 does so at once, and older versions in the background. It is only advice, so a refusal is no error.
    """
    with contextlib.suppress(OSError):
        if "[madvise]" not in _HUGE_PAGES.read_text():  # they are in use already, or forbidden
            return
        for bounds in re.findall(rb"^(\w+)-(\w+) .* \[heap\]$", pathlib.Path("/proc/self/maps").read_bytes(), re.M):
            start, end = (int(bound, 16) for bound in bounds)
            for advice in (_MADV_HUGEPAGE, _MADV_COLLAPSE):
                ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), advice)


def fastest_precision() -> str:
    return "bfloat16" if {"avx512_bf16", "amx_bf16"} & features() else "float32"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory() -> int:
    """Return the bytes that this machine or its container has."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(pathlib.Path(file).read_text()))
    return min(limits)


def features() -> set[str]:
    """Return the names of the processor's instruction sets, if the system tells them."""
    listed = re.search(r"^(?:flags|Features)\s*:(.*)", _INFO.read_text(), re.M) if _INFO.exists() else None
    return set(listed[1].split() if listed else ())
