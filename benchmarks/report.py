"""Markdown for docs/benchmarks.md."""

import os
import platform
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

from programs.meminfo import meminfo

from monitors.sizes import round_size


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], *notes: str) -> str:
    lines = ("| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows))
    return "\n\n".join([f"**{title}**", "\n".join(lines), *notes])


def spread(values: Sequence[float], digits: int = 1) -> str:
    """The median, then the range."""
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def against(target: str, *, met: bool) -> str:
    return f"Target, {target}: {'met' if met else '**missed**'}."


def describe_system() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    memory, swap = meminfo(b"MemTotal:", b"SwapTotal:")
    return (
        f"Linux {platform.release().partition('-')[0]}, {os.cpu_count()} cores of {processor}, {round_size(memory)},"
        f" {round_size(swap) if swap else 'no'} swap, Python {platform.python_version()}"
    )
