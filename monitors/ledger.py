"""A private note of what was started, from which another process can clean up when the guard is gone.

The file is JSON Lines, appended to by the owner and the guard. Both hold its lock, so a free lock means both are dead.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from monitors.link import json_line
from monitors.probes import process_table
from monitors.probes.base import ProcessTable
from monitors.recorder import append_whole
from monitors.tree import Tree, marked_processes

_BLOCK_BYTES = 64 * 1024


class Ledger(NamedTuple):
    """The ledger's entries, merged. `members` are the server's processes: a start time for each pid."""

    facts: dict[str, Any]  # host, boot, marker, owner, guard, stop_command_exit_code, and whatever the owner adds
    members: dict[int, int]

    def is_alive(self, role: str, table: ProcessTable) -> bool:
        """Whether the "owner" or the "guard" still runs."""
        if role not in self.facts or self.facts["boot"] != table.boot_id():
            return False
        pid, started = self.facts[role]
        return bool(started is not None and table.started(pid) == started)


def opening_entry(table: ProcessTable) -> dict[str, Any]:
    """A new ledger's first line: this host, boot and process, and a new mark for the server's processes."""
    owner = [os.getpid(), table.started(os.getpid())]
    return {"host": table.host_id(), "boot": table.boot_id(), "marker": os.urandom(16).hex(), "owner": owner}


def add_to_ledger(descriptor: int, **facts: Any) -> None:
    with suppress(OSError):  # a full disk must not hold up a launch or a clean-up
        append_whole(descriptor, b"\n" + json_line(facts))  # clear of a torn last line


def read_ledger(descriptor: int) -> Ledger:
    """Reads a ledger, keeping only the members that still run: a soak may start a process for each request."""
    ledger, table = Ledger({}, {}), process_table()
    for line in _lines(descriptor):
        with suppress(ValueError, TypeError, AttributeError):  # a power cut tears the last line
            entry = json.loads(line)
            ledger.members.update((pid, at) for pid, at in entry.pop("members", []) if table.started(pid) == at)
            ledger.facts.update(entry)
    return ledger


def _lines(descriptor: int) -> Iterator[bytes]:
    """The file's lines. It is read by position, because the guard shares the descriptor's offset."""
    offset, unfinished = 0, b""
    while block := os.pread(descriptor, _BLOCK_BYTES, offset):
        offset += len(block)
        *lines, unfinished = (unfinished + block).split(b"\n")
        yield from lines
    yield unfinished


def leftovers(ledger: Ledger, table: ProcessTable, *, parent: int | None = None) -> Tree:
    """Every live process that can be shown to be the server's."""
    from monitors.probes.relatives import relatives

    tree = Tree(table, parent=parent)
    if ledger.facts["boot"] == table.boot_id():
        tree.members = dict(ledger.members)
        tree.scan()
        tree.adopt(marked_processes(ledger.facts["marker"]))
        tree.adopt(relatives(tree.members, ()))
    return tree
