"""A Mac's sleep. A sleeping Mac wakes for moments with its display and graphics off, which is a *dark wake*."""

import ctypes
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import cache

_PROCESSOR, _GRAPHICS = 1, 2  # among IOKit's capability bits


@cache
def _capabilities() -> Callable[[], int]:
    """IOKit's call for what is powered. It is in no public header, so a Mac that lacks it gives no bits."""
    try:
        return ctypes.CDLL("/System/Library/Frameworks/IOKit.framework/IOKit").IOPMConnectionGetSystemCapabilities
    except (OSError, AttributeError):
        return int


def in_dark_wake() -> bool:
    """Whether this is a Mac that will sleep again in a moment, whatever `caffeinate -i` asks."""
    return _capabilities()() & (_PROCESSOR | _GRAPHICS) == _PROCESSOR


def keep_awake(pid: int, system: str = sys.platform) -> subprocess.Popen[bytes] | None:
    """Wakes a Mac fully, and blocks its idle sleep until `pid` exits. A closed lid still sleeps."""
    if system != "darwin" or not (caffeinate := shutil.which("caffeinate")):
        return None
    as_a_user_would = ["-u"] if in_dark_wake() else []  # it lights the display, so only where it must
    command, quiet = [caffeinate, "-i", *as_a_user_would, "-w", str(pid)], subprocess.DEVNULL
    return subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
