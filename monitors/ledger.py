"""A private note of what was started, from which another process can clean up when the guard is gone.

The file is JSON Lines, appended to by the owner and the guard. Both hold its lock, so a free lock means both are dead.
"""

import json
import os
from contextlib import suppress
from typing import Any, NamedTuple

from monitors.probes.base import ProcessTable
from monitors.tree import Tree

MARKER_VARIABLE = "CAMPAIGN_GUARD_ID"


class Ledger(NamedTuple):
    facts: dict[str, Any]  # host, boot, marker, owner, guard, log_pipe, and whatever the owner adds
    members: dict[int, int]

    def is_alive(self, role: str, table: ProcessTable) -> bool:
        if role not in self.facts or self.facts["boot"] != table.boot_id():
            return False
        pid, started = self.facts[role]
        return bool(started is not None and table.started(pid) == started)


def opening_entry(table: ProcessTable) -> dict[str, Any]:
    owner = [os.getpid(), table.started(os.getpid())]
    return {"host": table.host_id(), "boot": table.boot_id(), "marker": os.urandom(16).hex(), "owner": owner}


def read_ledger(descriptor: int) -> Ledger:
    ledger = Ledger({}, {})
    for line in os.pread(descriptor, os.fstat(descriptor).st_size, 0).splitlines():
        with suppress(ValueError, TypeError, AttributeError):  # a power cut tears the last line
            entry = json.loads(line)
            ledger.members.update(entry.pop("members", []))
            ledger.facts.update(entry)
    return ledger


def leftovers(ledger: Ledger, table: ProcessTable, *, parent: int | None = None) -> Tree:
    """Every live process that can be shown to be the server's."""
    from monitors.probes.relatives import relatives

    tree = Tree(table, parent=parent)
    if ledger.facts["boot"] == table.boot_id():
        tree.members = dict(ledger.members)
        tree.scan()
        tree.adopt(marked_processes(ledger.facts["marker"], ledger.facts.get("log_pipe")))
        tree.adopt(relatives(tree.members, ()))
    return tree


def marked_processes(marker: str, log_pipe: int | None = None) -> list[int]:
    """Orphans that no scan saw, known by what they inherited: our variable, or our log pipe as their output."""
    import psutil

    def has_marker(pid: int) -> bool:
        with suppress(psutil.Error, OSError, SystemError):
            return psutil.Process(pid).environ().get(MARKER_VARIABLE) == marker
        return False

    def writes_to_log(pid: int, descriptor: int) -> bool:
        with suppress(OSError):
            return os.readlink(f"/proc/{pid}/fd/{descriptor}") == f"pipe:[{log_pipe}]"
        return False

    return [pid for pid in psutil.pids() if has_marker(pid) or writes_to_log(pid, 1) or writes_to_log(pid, 2)]
