"""With no room on a disk, queued jobs wait, say why, and go on when there is."""

import errno
import os
import resource
import shutil
import signal
from types import SimpleNamespace

import pytest
from simulator import listeners
from simulator.daemon import start_daemon
from simulator.driver import wait_until
from simulator.fleet import Fleet
from simulator.mishaps import linux_only, recover, trapped

from campaign.arms.resolve import resolve_arm
from campaign.custody import history
from campaign.execution.host_wait import DiskSpace, expected_bytes
from campaign.support import disks
from campaign.support.errors import CampaignError
from monitors.sizes import GIB, KIB, MIB

pytestmark = pytest.mark.long

# Every Python process of the test loads this. While the flag is there, no run's folder can be made.
FULL_AT_THE_LAST_MOMENT = """
import errno, os, sys

def spring(event, details):
    if event == "os.mkdir" and ".partial" in str(details[0]) and os.path.exists({flag!r}):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

sys.addaudithook(spring)
"""

# While the flag is there, no file with these words in its path can be made.
NO_NEW_FILE = """
import errno, os, sys

def spring(event, details):
    if event == "open" and details[2] & os.O_CREAT and {words!r} in str(details[0]) and os.path.exists({flag!r}):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

sys.addaudithook(spring)
"""
REJECTED = {"cases": 1, "playout": {"max_rtf": 0.000_001}}


def fill(sim, hook, words=None):
    """Returns the flag. Deleting it makes room."""
    (full := sim.folder / "full").touch()
    sim.hook(hook.format(flag=str(full), words=words))
    return full


def sweep_of_two(sim):
    sim.arm(cases=1)
    (sim.folder / "s.toml").write_text('base = "arm.toml"\nrepeats = 1\n[matrix]\nrequest.body.voice = ["a", "b"]\n')
    return "sweep", "s.toml", "--settle", "0", "--json"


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
    full = fill(sim, FULL_AT_THE_LAST_MOMENT)
    daemon = start_daemon(sim)
    assert sim.cli("submit", sim.arm("a", cases=1), sim.arm("b", cases=1)).code == 0

    status = waiting_with(daemon, "No space left on device")
    assert ([job["arm"] for job in status["queued"]], status["finished"]) == (["a", "b"], [])

    full.unlink()
    assert [(job["arm"], job["outcome"], job["reason"]) for job in daemon.drained(2)] == [
        ("a", "complete", None),
        ("b", "complete", None),
    ]


@linux_only
@pytest.mark.parametrize("gives_up", [False, True], ids=["room is made", "Ctrl-C"])
def test_a_foreground_sweep_waits_for_room(sim, gives_up):
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    with (said := sim.folder / "said").open("w") as stderr:
        sweep = sim.start(
            *sweep_of_two(sim),
            stderr=stderr,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200 * KIB, unlimited[1])),
        )
    wait_until(lambda: "waiting for room" in said.read_text(), "the sweep to wait")
    assert sim.requests == []
    if gives_up:
        sweep.send_signal(signal.SIGINT)
    else:
        resource.prlimit(sweep.pid, resource.RLIMIT_FSIZE, unlimited)
    result = sim.finish(sweep)
    assert (result.code == 0, len(list(sim.runs.glob("*/assessment.json")))) == ((False, 0) if gives_up else (True, 2))


@linux_only
def test_fit_waits_for_room(sim):
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    arm = sim.arm(cases=1, remedy={"field": "max_tokens", "values": [64]})
    with (said := sim.folder / "said").open("w") as stderr:
        fit = sim.start(
            *("fit", arm, "--settle", "0"),
            stderr=stderr,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200 * KIB, unlimited[1])),
        )
    wait_until(lambda: "waiting for room" in said.read_text(), "fit to wait")
    assert sim.requests == []
    resource.prlimit(fit.pid, resource.RLIMIT_FSIZE, unlimited)
    assert (sim.finish(fit).code, sim.assessment["outcome"]) == (0, "complete")


@linux_only
def test_a_fleet_waits_for_room_on_the_host_and_then_for_room_to_remember_the_verdict(sim):
    pytest.importorskip("distributed")
    full_home = fill(sim, NO_NEW_FILE, f"{sim.home}/verdicts/")
    sim.arm(**REJECTED)
    (sim.folder / "s.toml").write_text('base = "arm.toml"\n')
    fleet = Fleet(sim)
    worker = fleet.worker("one")
    fleet.joined("one")
    unlimited = resource.prlimit(worker.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (200 * KIB, unlimited[1]))
    with (said := sim.folder / "said").open("w") as stderr:
        sweep = sim.start("sweep", "s.toml", "--cluster", fleet.address, "--settle", "0", stderr=stderr)
    wait_until(lambda: "one: waiting for room" in said.read_text(), "the host to wait")
    assert sim.requests == []

    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, unlimited)
    wait_until(lambda: "waiting for room: the verdict of" in said.read_text(), "the sweep to wait")
    assert len(list(sim.folder.glob("home-one/attempts/*/runs/*/assessment.json"))) == 1

    full_home.unlink()
    assert sim.finish(sweep).code == 0
    assert (len(list(sim.home.glob("verdicts/*.json"))), list(sim.folder.glob("home-one/attempts/*"))) == (1, [])


def test_a_sweep_whose_home_fills_names_the_cause_and_resumes(sim):
    full = fill(sim, NO_NEW_FILE, "news.json")
    assert "No space left on device" in sim.cli(*sweep_of_two(sim)).stderr
    full.unlink()
    cells = sim.cli(*sweep_of_two(sim)).json["cells"]
    assert [cell["attempts"][-1]["outcome"] for cell in cells] == ["complete"] * 2


def test_a_rejection_that_a_full_home_could_not_take_is_remembered_later(sim):
    full = fill(sim, NO_NEW_FILE, "/verdicts/")
    assert sim.run(**REJECTED).json["promotion"]["status"] == "rejected"
    assert recover(sim) == ["failed"]
    full.unlink()
    assert "was rejected before" in sim.cli("run", sim.arm(**REJECTED), "--runs-dir", "elsewhere").stderr
    assert recover(sim) == []


def test_so_is_one_whose_run_was_killed_just_after_its_seal(sim):
    trapped(sim, "SIGKILL", "os.mkdir", "verdicts", "run", sim.arm(**REJECTED))
    assert not list(sim.home.glob("verdicts/*.json"))
    assert "was rejected before" in sim.cli("run", sim.arm(**REJECTED), "--runs-dir", "elsewhere").stderr


def test_a_listeners_rejection_is_not_signed_until_it_can_be_remembered(sim, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    run = listeners.run_arm(sim, "arm", cases=1)
    listeners.flag(run, case1=[listeners.NEGATION])
    backup = shutil.copytree(run, sim.folder / "backup" / run.name)
    write_whole = history.write_whole

    def on_a_full_disk(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with listeners.listening_to(run) as session:
        session.review.judge("script", "case-1", "confirmed", reasons_shown=1)
        monkeypatch.setattr(history, "write_whole", on_a_full_disk)
        with pytest.raises(CampaignError, match=r"nothing was signed.*make room"):
            session.review.sign("script")
        assert listeners.assessment_of(run)["promotion"]["status"] == "pending"
        monkeypatch.setattr(history, "write_whole", write_whole)
        session.review.sign("script")

    assert listeners.assessment_of(run)["promotion"]["status"] == "rejected"
    assert "which says rejected" in " ".join(sim.cli("verify", backup).stdout.split())


def test_a_disk_with_too_little_free_space_is_named_with_both_figures(tmp_path, monkeypatch):
    disk_of(monkeypatch, total=GIB, free=2 * MIB)
    why = DiskSpace(tmp_path / "runs", 3 * MIB).why_not()
    assert why == f"the disk of {tmp_path / 'runs'} is full: 2.0 MiB is free, and 3.0 MiB is needed"


def test_no_job_waits_for_more_than_a_small_disk_could_ever_have(tmp_path, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_HOME", str(tmp_path))
    disk_of(monkeypatch, total=4 * MIB, free=3 * MIB)
    assert DiskSpace(tmp_path, GIB).why_not() is None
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
