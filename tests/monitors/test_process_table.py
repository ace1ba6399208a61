"""Finding real processes, by this system's own way and by the portable one."""

import os
import signal
import subprocess
import sys

import pytest
from simulator.driver import wait_until

from monitors.probes import process_table
from monitors.probes.relatives import relatives

FAMILY = """
import os, signal, subprocess, sys, threading

def start(script, **options):
    shell = subprocess.Popen(["sh", "-c", script + " & echo $!; " + options.pop("then")], stdout=-1, **options)
    return shell, int(shell.stdout.readline())

def raise_family():
    child, grandchild = start("sleep 200", then="wait", start_new_session=True)
    gone, orphan = start("sleep 200", then="exit")
    gone.wait()
    print(child.pid, grandchild, orphan, flush=True)
    sys.stdin.read()

threading.Thread(target=raise_family).start()  # Linux lists children by the thread that made them
"""


@pytest.fixture
def family(sim):
    """A root; its child, in a new session; that child's child; and an orphan in the root's session."""
    root = sim.spawn([sys.executable, "-S", "-c", FAMILY], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    child, grandchild, orphan = map(int, root.stdout.readline().split())
    yield root.pid, child, grandchild, orphan
    os.kill(orphan, signal.SIGKILL)


def test_relatives_include_new_sessions_and_orphans_but_no_stranger(sim, family):
    root, child, grandchild, orphan = family
    sim.spawn(["sleep", "200"])
    assert relatives([root], ()) == {child, grandchild, orphan}
    assert relatives([root], [child]) == {orphan}


def test_relatives_never_claim_our_own_session(sim):
    sibling = sim.spawn(["sleep", "200"], start_new_session=False)
    assert relatives([sibling.pid], ()) == set()


def test_descendants_leave_out_the_spared_and_all_below_them(family):
    root, child, grandchild, orphan = family
    assert process_table().descendants([root], ()) - {orphan} == {child, grandchild}
    assert process_table().descendants([root], [child]) - {orphan} == set()


def test_a_process_has_a_start_until_it_exits_whatever_its_name(sim):
    (odd_name := sim.folder / "a) Z (b").symlink_to("/bin/sh")
    table, process = process_table(), sim.spawn([odd_name, "-c", "read line"], stdin=subprocess.PIPE)
    assert table.started(process.pid) >= table.started(os.getpid())

    os.kill(process.pid, signal.SIGKILL)
    wait_until(lambda: table.started(process.pid) is None, "the zombie to count as gone")
    assert table.measure([process.pid], None).memory_bytes is None
    process.wait()
    assert table.started(process.pid) is None


def test_a_new_process_is_a_reason_to_scan(sim):
    table = process_table()
    table.may_have_grown()
    sim.spawn(["sleep", "200"])
    assert table.may_have_grown()
