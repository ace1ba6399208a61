"""What an arm needs of this host: its kind, and programs. Nothing here loads a driver or starts a process."""

import glob
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from campaign.arms.model import Requirement
from monitors.link import Launch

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
    """The requirements that the machine does not meet, in words, like "Linux and an NVIDIA GPU"."""
    return " and ".join(_IN_WORDS[need] for need in dict.fromkeys(requires) if not machine.meets(need)) or None


def find_program(program: str, launch: Launch) -> str | None:
    """Where the launch will find a program: relative to the server's folder, or on the server's PATH."""
    folders = (os.path.join(launch.cwd, folder) for folder in os.get_exec_path(launch.env))
    name = os.path.join(launch.cwd, program) if "/" in program else program
    return shutil.which(name, path=os.pathsep.join(folders))


def why_it_cannot_start(program: str, launch: Launch) -> str | None:
    """Why the program cannot start. None if it is found, or may lie inside an asset that is not fetched yet."""
    if "{assets." in program + launch.env.get("PATH", "") or find_program(program, launch):
        return None
    if " " in program:
        advice = "write each word as an item of the list"
    elif "/" in program:
        advice = advice_on_path(program, launch.cwd)
    else:
        advice = "install it or correct the path"
    return f"the program {program!r} was not found, or is not executable; {advice}"


def advice_on_path(path: str, start: Path | str) -> str:
    return "correct the path" if path.startswith(("/", "~")) else f"a relative path starts at {start}"
