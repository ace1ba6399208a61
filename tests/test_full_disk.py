"""With no room on a disk, queued jobs wait, say why, and go on when there is."""

import errno
import os
import resource
import shutil
from types import SimpleNamespace

import pytest
from simulator.daemon import start_daemon
from simulator.mishaps import linux_only

from campaign.arms.resolve import resolve_arm
from campaign.daemon.room import Room, expected_bytes
from campaign.support import disks
from monitors.sizes import GIB, KIB, MIB

# Every Python process of the test loads this. While the flag is there, no run's folder can be made.
FULL_AT_THE_LAST_MOMENT = """
import errno, os, sys

def spring(event, details):
    if event == "os.mkdir" and ".partial" in str(details[0]) and os.path.exists({flag!r}):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

sys.addaudithook(spring)
"""


def waiting_with(daemon, words):
    return daemon.until(lambda status: status["queued"] and words in status["queued"][0]["reason"], words)


def disk_of(monkeypatch, *, total, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=total, free=free))


@linux_only
def test_jobs_wait_for_room_past_the_settle_limit(sim):
    daemon = start_daemon(sim, "--settle-limit", "0")
    unlimited = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (200 * KIB, unlimited[1]))
    assert sim.cli("submit", *[sim.arm(name, cases=1) for name in "abcd"]).code == 0

    status = waiting_with(daemon, "there is no room for its run")
    assert str(sim.runs) in status["queued"][0]["reason"]
    assert (len(status["queued"]), status["finished"], sim.requests) == (4, [], [])

    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, unlimited)
    assert [(job["arm"], job["outcome"]) for job in daemon.drained(4)] == [(name, "complete") for name in "abcd"]
    assert (sim.folder / "daemon.stderr").read_text().count("job_waits_for_room") == 1


def test_a_job_that_finds_the_disk_full_after_all_keeps_its_place(sim):
    (trap := sim.folder / "trap").mkdir()
    (full := trap / "full").touch()
    (trap / "sitecustomize.py").write_text(FULL_AT_THE_LAST_MOMENT.format(flag=str(full)))
    sim.env["PYTHONPATH"] += f"{os.pathsep}{trap}"
    daemon = start_daemon(sim)
    assert sim.cli("submit", sim.arm("a", cases=1), sim.arm("b", cases=1)).code == 0

    status = waiting_with(daemon, "No space left on device")
    assert ([job["arm"] for job in status["queued"]], status["finished"]) == (["a", "b"], [])

    full.unlink()
    assert [(job["arm"], job["outcome"], job["reason"]) for job in daemon.drained(2)] == [
        ("a", "complete", None),
        ("b", "complete", None),
    ]


def test_a_disk_with_too_little_free_space_is_named_with_both_figures(tmp_path, monkeypatch):
    disk_of(monkeypatch, total=GIB, free=2 * MIB)
    why = Room(tmp_path / "runs", 3 * MIB).why_not()
    assert why == f"the disk of {tmp_path / 'runs'} is full: 2.0 MiB is free, and 3.0 MiB is needed"


def test_no_job_waits_for_more_than_a_small_disk_could_ever_have(tmp_path, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_HOME", str(tmp_path))
    disk_of(monkeypatch, total=4 * MIB, free=3 * MIB)
    assert Room(tmp_path, GIB).why_not() is None
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("code", "waits"), [(errno.EDQUOT, True), (errno.EROFS, True), (errno.EACCES, False)])
def test_only_a_disks_own_fault_is_waited_out(tmp_path, monkeypatch, code, waits):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(disks, "_occupy", refuse)
    expected = f"1.0 MiB cannot be written in {tmp_path}: {os.strerror(code)}" if waits else None
    assert disks.why_no_room(tmp_path, MIB) == expected


def test_a_longer_run_needs_more_room(sim):
    def expected(**arm):
        return expected_bytes(resolve_arm(str(sim.arm(**arm)), {}))

    assert expected(cases=1) < expected(cases=50) < expected(cases=50, load={"soak_s": 3600})
