"""Marks that the server's processes inherit, by which orphans that no scan saw can still be shown to be ours.

One is a variable. Linux has a second, which outlasts an emptied environment: the soft limit on file locks, which the
kernel passes to every child and has not enforced since 2.4.
"""

import resource
import sys
from contextlib import suppress

MARKER_VARIABLE = "CAMPAIGN_GUARD_ID"
_RLIMIT_LOCKS = 10


def _as_limit(marker: str) -> int:
    return 2**60 + int(marker[:15], 16)


def mark_descendants(marker: str) -> None:
    if sys.platform == "linux":
        with suppress(OSError, ValueError):  # under a low hard limit, the variable is the only mark
            resource.setrlimit(_RLIMIT_LOCKS, (_as_limit(marker), resource.getrlimit(_RLIMIT_LOCKS)[1]))


def marked_processes(marker: str) -> list[int]:
    import psutil

    def has_limit(pid: int) -> bool:
        if sys.platform == "linux":
            with suppress(OSError):
                return resource.prlimit(pid, _RLIMIT_LOCKS)[0] == _as_limit(marker)
        return False

    def has_variable(pid: int) -> bool:
        with suppress(psutil.Error, OSError, SystemError):
            return psutil.Process(pid).environ().get(MARKER_VARIABLE) == marker
        return False

    return [pid for pid in psutil.pids() if has_limit(pid) or has_variable(pid)]
