"""An arm's `requires`, against this host. Nothing here loads a driver or starts a process."""

import glob
import os
from collections.abc import Iterable
from typing import NamedTuple

from campaign.arms.model import Requirement

# What a driver with a GPU leaves: on Linux, under WSL, and on Jetson boards.
_NVIDIA_FILES = ("/dev/nvidia[0-9]*", "/usr/lib/wsl/lib/libcuda.so*", "/dev/nvgpu", "/dev/nvhost-gpu")
_IN_WORDS: dict[Requirement, str] = {
    "apple-silicon": "a Mac with Apple silicon",
    "nvidia-gpu": "an NVIDIA GPU",
    "linux": "Linux",
    "macos": "macOS",
}


class Machine(NamedTuple):
    system: str
    kernel_build: str
    has_nvidia_gpu: bool

    def meets(self, requirement: Requirement) -> bool:
        return {
            # The build, as in RELEASE_ARM64_T6041: a Python under Rosetta is told that the processor is x86_64.
            "apple-silicon": self.system == "Darwin" and "ARM64" in self.kernel_build,
            "nvidia-gpu": self.has_nvidia_gpu,
            "linux": self.system == "Linux",
            "macos": self.system == "Darwin",
        }[requirement]


def this_machine() -> Machine:
    kernel = os.uname()
    return Machine(kernel.sysname, kernel.version, any(glob.glob(pattern) for pattern in _NVIDIA_FILES))


def lacking(requires: Iterable[Requirement], machine: Machine) -> str | None:
    """In words, like "Linux and an NVIDIA GPU"."""
    return " and ".join(_IN_WORDS[need] for need in dict.fromkeys(requires) if not machine.meets(need)) or None
