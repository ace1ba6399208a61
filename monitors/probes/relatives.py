"""Finding a tree by looking at every process on the host: the slow way, which works everywhere."""

import os
from collections.abc import Collection
from contextlib import suppress


def relatives(roots: Collection[int], spared: Collection[int], *, is_ours: bool = True) -> set[int]:
    """Descendants of the roots, and orphans that are still in one of their sessions.

    A server that `is_ours` starts a session of its own and nothing can join a session from outside, so its members are
    all ours. Any other shares its session with whatever else its terminal or script has started.
    """
    import psutil

    places = {}
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if pid > 1 and pid not in spared:
                places[pid] = (psutil.Process(pid).ppid(), os.getsid(pid))
    found, own_session = set(roots), os.getsid(0)
    while True:
        sessions = {places[pid][1] for pid in found if is_ours and pid in places} - {own_session}
        more = {pid for pid, (parent, session) in places.items() if parent in found or session in sessions} - found
        if not more:
            return found.difference(roots)
        found |= more
